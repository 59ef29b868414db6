"""Drafts are quick, never test old code, and never pass for a proof."""

import random
import shutil
import signal

import pytest

from pebbles import BACKENDS
from subjects import lay_out, wait_until

GENERATOR = """import pebble_table
open('pebble/answer.h', 'w').write(f'#define ANSWER {pebble_table.VALUE}')
"""


def test_an_edit_to_python_needs_no_backend_and_the_last_failure_comes_first(pebble):
    project = pebble()
    project.commit()
    project.run()
    project.write(
        "pebble/__init__.py", "from pebble._c import answer as _answer\nanswer = lambda: _answer() + 0.0\n"
    )
    failed = project.run("run", "--draft", expect=1)
    assert (failed.statuses["sdist"], failed.statuses["wheel"]) == ("skipped", "cached")
    assert [test["outcome"] for test in failed.report["tests"]] == ["passed", "failed"]

    ran = project.edit("pebble/__init__.py", "0.0", "0").run("run", "--draft", "--", "-v")
    assert (ran.target["outcome"], ran.claims["source"]) == ("draft", "not-shown")
    assert ran.log("test").index("test_type.py::") < ran.log("test").index("test_answer.py::")
    project.commit()
    for command in (["merge"], ["release", "stage"]):
        assert (
            "holds a draft"
            in project.run(*command, "wheelyard-out", "--out", f"../{command[0]}", expect=1).output
        )

    project.write("pebble/answer.h", "#define ANSWER 41\n")
    assert project.run("run", "--draft", expect=1).ran[0] == "wheel"


def test_a_shipped_module_that_the_build_also_runs_goes_through_the_backend(pebble):
    project = pebble().write("pebble_table.py", "VALUE = 42\n")
    project.edit("setup.py", "setup(", f"{GENERATOR}setup(py_modules=['pebble_table'], ")
    project.edit("pyproject.toml", "build_meta", "build_meta:__legacy__").run("run", "--draft")
    failed = project.write("pebble_table.py", "VALUE = 41\n").run("run", "--draft", expect=1)
    assert failed.detail("wheel") == "source changed: pebble_table.py"


# What each backend's build does to `pebble/table.py`, which it also ships, to make `answer.h`.
READERS = {
    "setuptools": (
        "setup.py",
        "setup(",
        """import os
from setuptools.command.build_ext import build_ext
class Generate(build_ext):
    def run(self):  # reads the staged copy, under a name that it computes
        os.system(f"sed 's/.*=/#define ANSWER/' {self.build_lib}/pebble/ta*.py > pebble/answer.h")
        super().run()
setup(cmdclass={'build_ext': Generate}, """,
    ),
    "scikit-build-core": (
        "CMakeLists.txt",
        "install(",
        """file(GLOB table pebble/ta*)
file(READ ${table} text)
string(REPLACE "VALUE =" "#define ANSWER" text "${text}")
file(WRITE pebble/answer.h "${text}")
install(""",
    ),
    "meson-python": (
        "meson.build",
        "py.install_sources(",
        """run_command('sh', '-c', 'sed "s/.*=/#define ANSWER/" pebble/ta*.py > pebble/answer.h', check: true)
py.install_sources('pebble/table.py', """,
    ),
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_an_edit_to_a_file_that_the_build_read_needs_the_backend(pebble, backend):
    project = pebble(backend).write("pebble/table.py", "VALUE = 42\n").edit(*READERS[backend])
    project.write("docs/conf.py", "").commit()
    project.run("build")
    for name in ("pebble/__init__.py", "tests/test_type.py", "docs/conf.py"):
        project.write(name, (project.folder / name).read_text() + "# edited\n")
    patched = project.run("run", "--draft")
    assert patched.statuses["wheel"] == "cached" and b"edited" in patched.members["pebble/__init__.py"]
    failed = project.write("pebble/table.py", "VALUE = 41\n").run("run", "--draft", expect=1)
    assert failed.detail("wheel") == "source changed: pebble/table.py"


def test_a_version_from_git_leaves_edited_files_to_be_patched_with_their_artifacts(pebble):
    project = pebble().settings('build.artifacts = ["pebble/*"]')
    project.edit("pyproject.toml", '["setuptools"]', '["setuptools", "setuptools-scm"]')
    project.edit("pyproject.toml", 'version = "1.0"', 'dynamic = ["version"]\n[tool.setuptools_scm]').commit()
    # git opens a file that is edited, to see whether the checkout is dirty.
    project.edit("pebble/__init__.py", "\n", " # first\n").run("run", "--draft")
    patched = project.edit("pebble/__init__.py", "first", "second").run("run", "--draft")
    assert patched.statuses["wheel"] == "cached"
    artifacts = {each["path"].partition("/artifacts/")[2]: each for each in patched.target["artifacts"]}
    assert {name: (patched.out / each["path"]).read_bytes() for name, each in artifacts.items()} == {
        name: content for name, content in patched.members.items() if name.startswith("pebble/") and content
    }


MATURIN = {
    "pyproject.toml": '[build-system]\nrequires = ["maturin"]\nbuild-backend = "maturin"\n[project]\n'
    'name = "rusty"\nversion = "1.0"\n[tool.maturin]\nbindings = "bin"\npython-source = "python"\n',
    "Cargo.toml": '[package]\nname = "rusty"\nversion = "1.0.0"\n',
    "src/main.rs": 'fn main() { print!("{}", include_str!("../python/rusty/table.py")); }\n',
    "python/rusty/__init__.py": "",
    "python/rusty/table.py": "VALUE = 42",
    "tests/test_it.py": "import os\ndef test_it():\n    assert os.popen('rusty').read() == 'VALUE = 42'\n",
}


@pytest.mark.slow
def test_maturin_runs_only_for_a_python_file_that_rustc_read(subject):
    project = subject("plain")
    shutil.rmtree(project.folder)
    lay_out(project.folder, MATURIN)
    project.run()
    patched = project.write("python/rusty/__init__.py", "# edited").run("run", "--draft")
    assert patched.statuses["wheel"] == "cached" and patched.members["rusty/__init__.py"] == b"# edited"
    failed = project.write("python/rusty/table.py", "VALUE = 41").run("run", "--draft", expect=1)
    assert failed.detail("wheel") == "source changed: python/rusty/table.py"


@pytest.mark.slow
def test_watch_drafts_after_each_save_and_outlives_bad_settings(pebble, tmp_path):
    project, log = pebble(), tmp_path / "watch.log"
    with log.open("w") as stream, project.running("watch", stdout=stream) as process:
        saves = [
            ("wheelyard.toml", "pyton = 1"),
            ("wheelyard.toml", ""),
            ("pebble/__init__.py", "answer = int"),
        ]
        for number, save in enumerate([*saves, None], 1):
            wait_until(lambda number=number: log.read_text().count("Waiting for a change") == number)
            if save:
                project.write(*save)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    first, bad, _, broken, _ = log.read_text().split("Waiting for a change")
    assert " draft " in first and "unknown setting" in bad and "1 failed" in broken


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_under_random_edits_a_draft_holds_what_a_full_run_builds(pebble, backend, tmp_path):
    project, chance = pebble(backend), random.Random(backend)
    project.commit()
    edits = {
        "pebble/__init__.py": "# {}\n",
        "pebble/answer.h": "int mark_{0} = {0};\n",
        "pebble/extra.py": "EXTRA = {}\n",
        "tests/test_type.py": "# {}\n",
    }

    def code_of(ran):
        return {name: content for name, content in ran.members.items() if name.endswith((".py", ".so"))}

    for turn in range(3):
        for number in range(3):
            name = chance.choice(list(edits))
            with (project.folder / name).open("a") as file:
                file.write(edits[name].format(10 * turn + number))
            drafted = code_of(project.run("run", "--draft", "--", "-k", "answer"))
        assert drafted == code_of(project.run("build", "--out", "../full"))
