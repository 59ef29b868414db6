"""A change to a tool's settings checks the files that they govern, and no others."""

import json

import pytest

from style_repository import UNFORMATTED

PRINTS = 'print("hello")\n'
LAX, STRICT = 'lint.select = ["F"]\n', 'lint.select = ["F", "T20"]\n'
STRICT_COMMAND = ["ruff", "check", "--no-cache", "--select=T20", "--output-format=concise"]
SCRIPT = "#!/bin/sh\nif true; then\n\techo a\nfi\n"
PIN = ".github/wheelyard/setup/action.yml"
GREP = '[style.tool.mine]\nfiles = ["*.txt"]\ncheck = ["sh", "lint"]\n'

# Each case has the files at the base, the branch's changes (None deletes), and the files that then fail.
CASES = {
    "edited": ({"a.py": PRINTS, "ruff.toml": LAX}, {"ruff.toml": STRICT}, {"a.py"}),
    "nested": (
        {"old.py": UNFORMATTED, "sub/deep/a.py": PRINTS, "ruff.toml": LAX},
        {"sub/ruff.toml": STRICT},
        {"sub/deep/a.py"},
    ),
    "deleted": (
        {"sub/a.py": PRINTS, "ruff.toml": STRICT, "sub/ruff.toml": LAX},
        {"sub/ruff.toml": None},
        {"sub/a.py"},
    ),
    "renamed": (
        {"sub/a.py": PRINTS, "ruff.toml": STRICT, "sub/ruff.toml": LAX},
        {"sub/ruff.toml": None, "other/ruff.toml": LAX},
        {"sub/a.py"},
    ),
    "extended twice": (
        {
            "a.py": PRINTS,
            "ruff.toml": 'extend = "c/b.toml"\n',
            "c/b.toml": 'extend = "d.toml"\n',
            "c/d.toml": LAX,
        },
        {"c/d.toml": STRICT},
        {"a.py"},
    ),
    "its table": (
        {"a.py": PRINTS, "pyproject.toml": f"[tool.ruff]\n{LAX}"},
        {"pyproject.toml": f"[tool.ruff]\n{STRICT}"},
        {"a.py"},
    ),
    "another table": (
        {"old.py": UNFORMATTED, "pyproject.toml": f"[tool.ruff]\n{LAX}"},
        {"pyproject.toml": f"[tool.other]\na = 1\n\n[tool.ruff]\n{LAX}"},
        set(),
    ),
    "editorconfig": (
        {"script": SCRIPT, "old.py": UNFORMATTED},
        {".editorconfig": "[*]\nindent_style = space\nindent_size = 2\n"},
        {"script"},
    ),
    "ignore file": (
        {"a.c": "int  a ;\n", "b.c": "int  b ;\n", ".clang-format-ignore": "a.c\nb.c\n"},
        {".clang-format-ignore": "b.c\n"},
        {"a.c"},
    ),
    "no longer excluded": (
        {"a.py": UNFORMATTED, "old.py": UNFORMATTED, "wheelyard.toml": 'style.exclude = ["a.py"]\n'},
        {"wheelyard.toml": ""},
        {"a.py"},
    ),
    "no longer disabled": (
        {"a.py": UNFORMATTED, "a.c": "int  a ;\n", "wheelyard.toml": 'style.disable = ["ruff-format"]\n'},
        {"wheelyard.toml": None},
        {"a.py"},
    ),
    "no longer only configured": (
        {"a.py": UNFORMATTED, "wheelyard.toml": "style.only-configured = true\n"},
        {"wheelyard.toml": ""},
        {"a.py"},
    ),
    "its command": (
        {"a.py": PRINTS, "wheelyard.toml": ""},
        {"wheelyard.toml": f"style.tool.ruff.check = {json.dumps(STRICT_COMMAND)}\n"},
        {"a.py"},
    ),
    "another setting": ({"old.py": UNFORMATTED}, {"wheelyard.toml": 'python = ["3.12"]\n'}, set()),
    "invalid at the base": (
        {"a.py": UNFORMATTED, "wheelyard.toml": "a = ["},
        {"wheelyard.toml": ""},
        {"a.py"},
    ),
    "a script in the command": (
        {"a.txt": "a\n", "lint": "true\n", "wheelyard.toml": GREP},
        {"lint": 'echo "$1:1:1: bad"; exit 1\n'},
        {"a.txt"},
    ),
    "wheelyard's version": (
        {"a.py": UNFORMATTED, PIN: "a: 1\n", "wheelyard.toml": 'style.disable = ["zizmor"]\n'},
        {PIN: "a: 2\n"},
        {"a.py"},
    ),
    "a sourced script": (
        {"a.sh": '#!/bin/sh\n. ./lib.sh\necho "$name"\n', "lib.sh": "#!/bin/sh\nexport name=1\n"},
        {"lib.sh": "#!/bin/sh\nexport other=1\n"},
        {"a.sh"},
    ),
}


def branch(repository, base):
    repository.commit(base)
    repository.git("switch", "--quiet", "--create", "topic")


@pytest.mark.parametrize(("base", "changes", "blamed"), CASES.values(), ids=CASES)
def test_the_governed_files_are_checked(repository, base, changes, blamed):
    branch(repository, base)
    repository.write({name: text for name, text in changes.items() if text is not None})
    for name in [name for name, text in changes.items() if text is None]:
        (repository.root / name).unlink()
    assert repository.style(code=int(bool(blamed))).blamed == blamed
    repository.commit({})
    assert repository.style(code=int(bool(blamed))).blamed == blamed


def test_a_linked_config_file_counts_and_named_paths_narrow_the_run(repository):
    (repository.root / "ruff.toml").symlink_to("shared/rules.toml")
    branch(repository, {"a.py": PRINTS, "b.py": PRINTS, "shared/rules.toml": LAX})
    repository.commit({"shared/rules.toml": STRICT})
    printed = repository.style(code=1)
    assert printed.blamed == {"a.py", "b.py"} and "and 2 more whose settings" in printed.out
    assert repository.style("--base", "main", "b.py", code=1).blamed == {"b.py"}


def test_a_config_file_above_a_project_with_its_own_settings_counts(repository, monkeypatch):
    branch(repository, {"sub/a.py": PRINTS, "sub/wheelyard.toml": 'style.disable = ["licence"]\n'})
    repository.commit({"ruff.toml": STRICT})
    monkeypatch.chdir("sub")
    assert repository.style(code=1).blamed == {"a.py"}


def test_a_run_in_which_no_tool_read_a_file_does_not_pass(repository):
    repository.commit({"a.py": "x = 1\n", "wheelyard.toml": "style.only-configured = true\n"})
    for words in (["--all"], ["--base", "HEAD"]):
        printed = repository.style(*words).out
        assert "Nothing was checked" in printed and "passed" not in printed
    repository.write({"ruff.toml": ""})
    assert "Style passed." in repository.style().out
