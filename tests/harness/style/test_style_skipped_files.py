"""A file is skipped if its tool's config excludes it, and is never skipped silently otherwise."""


def test_the_exclusions_of_tombi_and_cython_lint_apply(repository):
    files = {"a.toml": "a=1\n", "a.pyx": "import os\n"}
    repository.commit(
        {f"{folder}/{name}": text for name, text in files.items() for folder in ("generated", "mine")}
        | {
            "tombi.toml": '[files]\nexclude = ["generated/**"]\n',
            "pyproject.toml": '[tool.cython-lint]\nexclude = "/generated/"\n',
        }
    )
    printed = repository.style("--all", "--fix", code=1)
    assert printed.blamed == {"mine/a.pyx"} and printed.out.count("1 more ignored by its config") == 2
    assert repository.git("diff", "--name-only") == "mine/a.toml"


def test_a_source_file_in_utf16_is_a_finding(repository):
    repository.commit({"a.c": "int  a ;\n".encode("utf-16")})
    assert "a.c:1:1: is saved as UTF-16" in repository.style("--all", code=1).out
