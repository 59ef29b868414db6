import pytest

from style_repository import UNFORMATTED

UNUSED = "import os\n"
SETTINGS = "style.only-configured = true\n"


def test_a_project_with_no_settings_has_no_finding_and_is_told_what_was_not_read(repository):
    (repository.root / "LICENSE").unlink()
    files = {"a.py": UNUSED + UNFORMATTED, "a.c": "int  a ;\n", "a.sh": "echo $a\n", "a.md": "[a](gone)\n"}
    repository.commit(files | {"wheelyard.toml": SETTINGS, "pyproject.toml": "[tool.black]\nline-length=9\n"})
    (repository.root.parent / ".clang-format").write_text("")  # not the repository's
    assert "clang-format     0 files (1 more have no settings for it)" in repository.style("--all").out


@pytest.mark.parametrize(
    ("config", "tools"),
    [
        ({"pyproject.toml": "\ufeff[ tool . ruff ]\r\n"}, {"ruff"}),
        ({"pyproject.toml": "[tool]\nruff.format.quote-style = 'single'\n"}, {"ruff", "ruff-format"}),
        ({"ruff.toml": "[format]\n"}, {"ruff", "ruff-format"}),
        ({"wheelyard.toml": f"{SETTINGS}[style.tool.ruff-format]\n"}, {"ruff-format"}),
        ({"wheelyard.toml": f"{SETTINGS}[style.tool.dead-links]\n"}, {"dead-links"}),
    ],
)
def test_a_config_file_or_a_table_switches_a_tool_on(repository, config, tools):
    files = {"src/a.py": UNUSED, "src/b.py": UNFORMATTED, "a.md": "[a](gone)\n", "wheelyard.toml": SETTINGS}
    repository.commit(files | {"src/a.py": f"{UNUSED}\nprint(undefined)\n"} | config)
    assert repository.style("--all", code=1).tools == tools


def test_settings_in_a_folder_reach_only_that_folder(repository):
    repository.commit(
        {"wheelyard.toml": SETTINGS, "new/ruff.toml": "", "new/a.py": UNUSED, "old/a.py": UNUSED}
    )
    assert repository.style("--all", code=1).blamed == {"new/a.py"}
