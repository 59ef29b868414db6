"""The real tools, at their locked versions."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from style_repository import FORMATTED, UNFORMATTED
from wheelyard.style import fetch, tools
from wheelyard.toolchains.lock import read_lock

WORKFLOW = """\
on: workflow_dispatch
permissions: {}
jobs:
  greet:
    runs-on: ubuntu-latest
    steps:
      - run: %s
"""
KERNEL = "__global__ void k( int*p ){p[0]=1;}\nvoid f(int*p){k<<<1,1>>>(p);}\n"
FIXABLE = {
    "a.py": ("import os\n" + UNFORMATTED, {"ruff", "ruff-format"}),
    "bin/script": ("#!/usr/bin/env python3\n" + UNFORMATTED, {"ruff-format"}),
    "a.c": ("int  x;", {"clang-format"}),
    "a.hpp": ("int  x;\r\n", {"clang-format"}),
    "a.cu": (KERNEL, {"clang-format"}),
    "a.hip": (KERNEL, {"clang-format"}),
    "CMakeLists.txt": ("PROJECT( a )\n", {"gersemi"}),
    "BUILD": ('filegroup(name="a")\n', {"buildifier"}),
    "MODULE.bazel": ('module(name="a")\n', {"buildifier"}),
    "defs.bzl": ("X=1\n", {"buildifier"}),
    "a.sh": ("#!/bin/sh\necho   a\n", {"shfmt"}),
    "bin/tool": ("#!/usr/bin/env -S bash -e\necho   a\n", {"shfmt"}),
    "a.bats": ('#!/usr/bin/env bats\n@test "a" {\n true;true\n}\n', {"shfmt"}),
    "a.toml": ("a=1\n", {"tombi"}),
}


def test_each_language_gets_its_diff_and_its_fix(repository):
    repository.write({name: content for name, (content, _) in FIXABLE.items()})
    for script in ("bin/tool", "bin/script"):
        (repository.root / script).chmod(0o750)
    before = repository.snapshot()
    printed = repository.style(code=1)
    assert repository.snapshot() == before
    expected = {(name, tool) for name, (_, names) in FIXABLE.items() for tool in names}
    assert {(finding[0], finding[3]) for finding in printed.findings} == expected
    assert ("a.c", 1, 5, "clang-format") in printed.findings
    assert printed.read("clang-format") == (4, 0)

    assert f"fixed {len(FIXABLE)} files" in repository.style("--fix").out
    assert (repository.root / "a.py").read_text() == FORMATTED
    assert (repository.root / "bin/tool").stat().st_mode & 0o777 == 0o750
    after = repository.snapshot()
    assert "fixed" not in repository.style("--fix").out
    assert repository.snapshot() == after

    repository.git("apply", "--reverse", stdin=printed.out.encode())
    for name, (content, _) in FIXABLE.items():
        assert (repository.root / name).read_bytes() == content.encode()


def test_what_cannot_be_fixed_is_found_in_place_and_left_alone(repository):
    files = {
        "a.py": "print(missing)\n",
        "a.pyx": "\nimport os\n",
        "latin.pyx": b"# caf\xe9\n",
        "a.bats": '#!/usr/bin/env bats\n@test "a" {\n\trm $1\n}\n',
        ".github/workflows/a.yml": WORKFLOW % "rm $1",
        ".github/workflows/b.yml": WORKFLOW % "echo ${{ github.event.issue.title }}",
        "broken.pyx": "cdef int = = 3\n",
        "broken.toml": "\na =\n",
        "broken.cmake": "if(\n",
        "broken.bzl": "def (\n",
    }
    repository.write(files)
    before = repository.snapshot()
    assert {
        ("a.py", 1, 7, "ruff"),
        ("a.pyx", 2, 8, "cython-lint"),
        ("latin.pyx", 1, 1, "cython-lint"),
        ("a.bats", 3, 5, "shellcheck"),
        (".github/workflows/a.yml", 7, 9, "actionlint"),
        (".github/workflows/b.yml", 7, 1, "zizmor"),
        ("broken.pyx", 1, 1, "cython-lint"),
        ("broken.toml", 2, 4, "tombi"),
        ("broken.cmake", 2, 2, "gersemi"),
        ("broken.bzl", 1, 6, "buildifier"),
    } <= set(repository.style("--fix", code=1).findings)
    assert repository.snapshot() == before


def test_a_notebook_is_checked_and_fixed(repository):
    cell = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    cells = [cell | {"source": ["import os\n", "x=1"]}]
    repository.write(
        {"a.ipynb": json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})}
    )
    assert repository.style(code=1).tools == {"ruff", "ruff-format"}
    repository.style("--fix")
    assert json.loads((repository.root / "a.ipynb").read_text())["cells"][0]["source"] == ["x = 1"]


ODD_NAMES = [
    "-rf",
    "with space",
    "naïve",
    "new\nline",
    'q"uo\\te',
    "[g]lob*",
    "a:1:2: b",
    "@at",
    "$HOME",
    "{file}",
]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".py", "import os\nx=1\n"),
        (".c", "int  x;\n"),
        (".sh", "#!/bin/sh\necho   a\n"),
        (".toml", "a=1\n"),
        (".bzl", "X=1\n"),
        pytest.param(".cmake", "SET( a )\n", marks=pytest.mark.slow),
    ],
)
def test_any_legal_name_is_checked_and_fixed(repository, suffix, content):
    names = [name + suffix for name in (*ODD_NAMES, os.fsdecode(b"caf\xe9"))]
    repository.write({"ruff.toml": 'lint.select = ["F"]\n', **dict.fromkeys(names, content)})
    printed = repository.style(code=1)
    assert "failed on" not in printed.out
    repository.git("apply", "--check", stdin=printed.out.encode())
    repository.style("--fix")
    (fixed,) = {(repository.root / name).read_text() for name in names}
    assert fixed != content


@pytest.mark.parametrize(
    ("suffix", "content"),
    [(".sh", "#!/bin/sh\nrm $1\n"), pytest.param(".pyx", "import os\n", marks=pytest.mark.slow)],
)
def test_a_linter_blames_each_oddly_named_file(repository, suffix, content):
    repository.write({name + suffix: content for name in ODD_NAMES})
    printed = repository.style(code=1)
    for name in ODD_NAMES:
        assert re.search(
            rf"^{re.escape(name.replace(chr(10), chr(92) + 'n') + suffix)}:\d+:\d+: ", printed.out, re.M
        )


CONFIGS = {
    "ruff": ("sub/a.py", 'x = "a"\n', "ruff.toml", '[format]\nquote-style = "single"\n'),
    "nested": ("sub/a.py", 'x = "a"\n', "sub/.ruff.toml", '[format]\nquote-style = "single"\n'),
    "cython-lint": (
        "sub/a.pyx",
        "x = 1234567\n",
        "pyproject.toml",
        "[tool.cython-lint]\nmax-line-length = 9\n",
    ),
    "clang-format": ("sub/a.cu", "int *x;\n", ".clang-format", "PointerAlignment: Left\n"),
    "gersemi": ("sub/a.cmake", "if(a)\n    set(b)\nendif()\n", "sub/.gersemirc", "indent: 2\n"),
    "buildifier": (
        "sub/a.bzl",
        'load(":b.bzl", "unused")\n',
        ".buildifier.json",
        '{"mode": "fix", "lint": "fix"}',
    ),
    "shfmt": ("sub/a.sh", "#!/bin/sh\n{\n\ttrue\n}\n", ".editorconfig", "[*]\nindent_style = space\n"),
    "shellcheck": ("sub/a.sh", '#!/bin/sh\necho "$1$PWD"\n', ".shellcheckrc", "enable=all\n"),
    "tombi": ("sub/a.toml", 'a = "b"\n', "tombi.toml", '[format.rules]\nstring-quote-style = "single"\n'),
    "actionlint": (
        ".github/workflows/a.yml",
        WORKFLOW % "date" + "        env:\n          A: ${{ vars.A }}\n",
        ".github/actionlint.yaml",
        "config-variables: []\n",
    ),
    "zizmor": (
        ".github/workflows/a.yml",
        WORKFLOW % "date" + f"      - uses: octo/tool@{'a' * 40} # v1\n",
        ".github/zizmor.yml",
        'rules:\n  forbidden-uses:\n    config:\n      deny: ["octo/*"]\n',
    ),
}


@pytest.mark.parametrize("case", CONFIGS)
def test_a_tools_own_config_is_honoured_and_is_part_of_the_key(repository, case):
    name, content, config, text = CONFIGS[case]
    repository.write({name: content, "WORKSPACE": ""})
    repository.style(name)
    assert "(1 cached)" in repository.style(name).out
    repository.write({config: text})
    assert repository.style(name, code=1).blamed == {name}


INDIRECT = {
    "extended config": (
        {"a.py": 'x = "a"\n', "ruff.toml": 'extend = "conf/base.toml"\n', "conf/base.toml": ""},
        {"conf/base.toml": '[format]\nquote-style = "single"\n'},
    ),
    "a new first-party module": (
        {"a.py": "import mine\nimport numpy\n\nprint(mine, numpy)\n"},
        {"mine.py": ""},
    ),
    "sourced script": (
        {"a.sh": '#!/bin/sh\n. ./one.inc\necho "$name"\n', "one.inc": ". ./two.inc\n", "two.inc": "name=1\n"},
        {"two.inc": "true\n"},
    ),
    "local action": (
        {
            ".github/workflows/a.yml": WORKFLOW % "date" + "      - uses: ./act\n",
            "act/action.yml": "name: a\ndescription: a\nruns: {using: composite, steps: []}\n",
        },
        {
            "act/action.yml": "name: a\ndescription: a\nruns: {using: composite, steps: []}\n"
            "inputs: {b: {required: true}}\n"
        },
    ),
}


@pytest.mark.parametrize("case", INDIRECT)
def test_what_a_file_pulls_in_is_part_of_the_key(repository, case):
    files, change = INDIRECT[case]
    name = next(iter(files))
    repository.write(files | {"wheelyard.toml": 'style.disable = ["zizmor"]\n'})
    repository.style(name)
    repository.write(change)
    assert repository.style(name, code=1).blamed == {name}


@pytest.mark.parametrize(
    ("name", "content", "config"),
    [
        ("a.bzl", "X=1\n", {".buildifier.json": '{"mode": "check", "format": "json"}', "WORKSPACE": ""}),
        ("a.py", UNFORMATTED, {"ruff.toml": 'output-format = "json"\nfix-only = true\n'}),
        ("a.cmake", "SET( a )\n", {".gersemirc": "quiet: true\n"}),
        ("a.toml", "a=1\n", {".gitignore": "a.toml\n"}),
    ],
)
def test_a_config_about_output_cannot_hide_a_finding(repository, name, content, config):
    repository.write({name: content} | config)
    assert repository.style(name, code=1).blamed == {name}


def test_files_that_a_config_hides_are_not_counted_as_read(repository):
    repository.write({"ruff.toml": 'exclude = ["gen"]\nfix = true\n', ".clang-format-ignore": "gen/*\n"})
    repository.write({"gen/a.py": UNFORMATTED, "gen/a.c": "int  x;\n", "b.py": "import os\n"})
    for _ in range(2):
        printed = repository.style(code=1)
        assert printed.blamed == {"b.py"}
        assert (printed.read("ruff")[0], printed.read("clang-format")[0]) == (1, 0)
        assert printed.out.count("1 more ignored by its config") == 3


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": FORMATTED, "ruff.toml": 'line-length = "wide"\n'},
        {"a.c": "int x;\n", ".clang-format": "NoSuchKey: 1\n"},
        {"a.cmake": "set(a)\n", ".gersemirc": "indent: [\n"},
        {"a.pyx": "cdef int (:\n"},
    ],
)
def test_a_tool_that_cannot_work_fails_every_time(repository, files):
    repository.write(files)
    for _ in range(2):
        printed = repository.style("--fix", code=1)
        assert "no verdict from" in printed.out
        assert "Traceback" not in printed.out


def test_only_the_tools_that_are_needed_are_fetched_and_path_cannot_stand_in(
    repository, monkeypatch, tmp_path
):
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(tmp_path / "cache"))
    impostor = tmp_path / "bin" / "ruff"
    impostor.parent.mkdir()
    impostor.symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", f"{impostor.parent}{os.pathsep}{os.environ['PATH']}")
    repository.write({"a.py": UNFORMATTED})
    assert repository.style(code=1).err == "wheelyard: fetching ruff\n"
    (program,) = (tmp_path / "cache").glob("style/tools/*/bin/ruff")
    version = subprocess.run([program, "--version"], capture_output=True, text=True).stdout.split()[1]
    assert (fetch.LOCKS / "ruff.txt").read_text().startswith(f"ruff=={version} ")
    program.unlink()
    printed = repository.style(code=1)
    assert "cannot start `ruff`" in printed.out
    assert printed.read("ruff-format") == (0, 0)


def test_a_download_that_differs_from_its_lock_is_refused_though_the_file_once_passed(
    repository, monkeypatch, tmp_path
):
    repository.write({"a.py": FORMATTED})
    repository.style()
    locks = shutil.copytree(fetch.LOCKS, tmp_path / "locks")
    (locks / "ruff.txt").write_text(re.sub("sha256:....", "sha256:0000", (locks / "ruff.txt").read_text()))
    monkeypatch.setattr(fetch, "LOCKS", locks)
    assert "could not fetch ruff" in repository.style(code=3).out


def test_every_built_in_tool_is_locked_without_a_url():
    locked = {each.specs for each in read_lock(fetch.LOCKS / "conda.json") if each.platform == "linux-x86_64"}
    for source in (tool.source for tool in tools.BUILT_IN):
        if source.registry == "conda":
            assert source.packages in locked
        else:
            assert f"{source.packages[0]}==" in (fetch.LOCKS / f"{source.packages[0]}.txt").read_text()
    assert not [path for path in fetch.LOCKS.iterdir() if "://" in path.read_text()]


@pytest.mark.slow
def test_locks_can_be_refreshed_and_then_installed(repository, monkeypatch, tmp_path):
    monkeypatch.setattr(fetch, "LOCKS", tmp_path / "locks")
    monkeypatch.setattr(fetch, "_CONDA_LOCK", tmp_path / "locks" / "conda.json")
    assert sorted(fetch.refresh_locks(print)) == sorted((tmp_path / "locks").iterdir())
    repository.write({"a.py": UNFORMATTED, "BUILD": "X=1\n"})
    assert repository.style(code=1).tools == {"ruff-format", "buildifier"}


@pytest.mark.slow
def test_a_project_can_pin_tools_of_its_own(repository):
    version = re.search(r"^pycodestyle==\S+", (fetch.LOCKS / "cython-lint.txt").read_text(), re.M)[0]
    shfmt = next(filter(None, (e.version_of("go-shfmt") for e in read_lock(fetch.LOCKS / "conda.json"))))
    settings = f"""
        [style.tool]
        pep8 = {{ pypi = ["{version}"], files = ["*.tac"], check = ["pycodestyle"] }}
        shfmt = {{ conda = ["go-shfmt=={shfmt}"] }}
    """
    repository.write({"wheelyard.toml": settings, "a.tac": UNFORMATTED, "b.tac": FORMATTED, "a.sh": "a;b\n"})
    for cached in (0, 1):
        printed = repository.style("a.tac", "b.tac", "a.sh", code=1)
        assert {("a.tac", 1, 2, "pep8"), ("a.sh", 1, 2, "shfmt")} <= set(printed.findings)
        assert printed.read("pep8") == (2, cached)


def test_a_run_with_nothing_to_do_loads_no_heavy_library(repository):
    repository.write({"a.py": FORMATTED, "README.md": "[a](a.py)\n"})
    repository.style()
    script = (
        "import sys; from wheelyard.cli.main import main; main(['style']);"
        "print({'rattler', 'markdown_it', 'requests', 'uv', 'yaml', 'filelock'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("passed.\nset()\n")


def test_ruff_reads_a_repository_that_has_the_name_of_one_of_its_exclusions(repository, monkeypatch):
    repository.write({"a.py": "import os\n" + UNFORMATTED})
    repository.root = repository.root.rename(repository.root.with_name("dist"))
    monkeypatch.chdir(repository.root)
    assert {finding[3] for finding in repository.style(code=1).findings} == {"ruff", "ruff-format"}
