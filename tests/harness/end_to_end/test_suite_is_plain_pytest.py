"""The suite is what plain pytest runs in the checkout, and all that it imports is the installed wheel's."""

import json

import pytest

DOCTEST = 'def double(x):\n    """\n    >>> double(2)\n    4\n    """\n    return x * {}\n'
COLLECTOR = """
import pytest
collect_ignore = ["src/pebble/ignored.py"]
class Case(pytest.Item):
    def runtest(self):
        import pebble
        assert pebble.answer() == int(self.path.read_text())
class CaseFile(pytest.File):
    def collect(self):
        yield Case.from_parent(self, name="case")
def pytest_collect_file(file_path, parent):
    if file_path.suffix == ".case":
        return CaseFile.from_parent(parent, path=file_path)
"""
LAYOUT = """
import importlib.util, os, pathlib, subprocess, sys
import pebble, pytest
def test_data():
    assert pathlib.Path("data/expected.txt").read_text() == "42"
    assert "PyInit" in pathlib.Path("src/pebble/c.c").read_text()
def test_only_the_wheel_is_imported():
    child = [sys.executable, "-c", "import pebble; print(pebble.__file__)"]
    assert "site-packages" in pebble.__file__
    assert b"site-packages" in subprocess.check_output(child, cwd="src")
    assert importlib.util.find_spec("pebble.forgotten") is None
    with pytest.raises(ModuleNotFoundError, match="src/second is not in the wheel"):
        import second
def test_no_stray_file():
    assert not os.path.exists(".env")
@pytest.mark.skip(reason="not today")
def test_skipped(): pass
def test_left_out(): assert False
"""


def outcomes(ran):
    return {test["nodeid"]: test["outcome"] for test in ran.report["tests"]}


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_doctests_collectors_and_data_need_no_settings(pebble, mode):
    project = pebble()
    (project.folder / "src").mkdir()
    (project.folder / "pebble").rename(project.folder / "src/pebble")
    project.edit("setup.py", "['pebble/c.c'])]", "['src/pebble/c.c'])], package_dir={'': 'src'}")
    options = f"--doctest-modules --doctest-glob=*.rst --import-mode={mode} -k 'not left_out'"
    options += " --ignore=src/second --ignore=setup.py"
    files = {
        "MANIFEST.in": "include src/pebble/*.h\n",
        "pytest.ini": f"[pytest]\naddopts = {options}\npythonpath = src\n",
        "conftest.py": COLLECTOR,
        "README.rst": ">>> import pebble\n>>> pebble.answer()\n7\n",
        "make_tables.py": DOCTEST.format(2),
        "cases/answer.case": "42",
        "data/expected.txt": "42",
        "src/second/__init__.py": "",
        "src/pebble/util.py": DOCTEST.format(3),
        "src/pebble/ignored.py": DOCTEST.format(3),
        "src/pebble/forgotten/__init__.py": "",
        "src/pebble/tests/__init__.py": "",
        "src/pebble/tests/test_unshipped.py": "from .. import answer\ndef test_it(): assert answer() == 42\n",
        "tests/test_layout.py": LAYOUT,
    }
    for name, text in files.items():
        project.write(name, text)
    project.commit()
    ran = project.write(".env", "").write("tests/test_new.py", "def test_new(): pass\n").run(expect=1)

    found = outcomes(ran)
    failed = {name for name, outcome in found.items() if outcome not in ("passed", "skipped")}
    assert failed == {"README.rst::README.rst", "src/pebble/util.py::pebble.util.double"}
    passed = {name.partition("::")[0] for name, outcome in found.items() if outcome == "passed"}
    assert passed >= {
        "cases/answer.case",
        "make_tables.py",
        "src/pebble/tests/test_unshipped.py",
        "tests/test_new.py",
    }
    assert ran.report["problems"] == [] and "imported from" not in ran.output
    assert ran.report["deselected"] == 1 and "1 deselected" in ran.target["detail"]


def test_a_skip_for_a_module_that_the_wheel_lacks_fails_unless_it_is_waived(pebble):
    project = pebble().write("tests/test_fast.py", "import pytest\npytest.importorskip('pebble._fast')\n")
    guarded = "import pytest\ntry:\n    from pebble import io\nexcept ImportError:\n    io = None\n"
    project.write(
        "tests/test_io.py", guarded + "@pytest.mark.skipif(not io, reason='no')\ndef test_it(): pass\n"
    )
    project.write("tests/test_other.py", "import pytest\npytest.importorskip('absent')\n")
    for command in ("", "test = { command = 'pytest', requires = ['pytest'] }"):
        claim = project.settings(command).run(expect=1).claim("suite")
        assert "`pebble._fast`" in claim and "`pebble.io`" in claim and "absent" not in claim
    ran = project.settings('waive = [{ rule = "suite", path = "pebble/*", reason = "optional" }]').run()
    assert (ran.target["outcome"], ran.claims["suite"]) == ("proven", "waived")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("pytest > log.txt || true", "tests/test_bad.py::Bad::test_bad"),
        ("python -m unittest discover tests 2>&1 | cat", "FAILED (failures=1)"),
    ],
)
def test_a_command_cannot_hide_that_its_tests_failed(pebble, command, words):
    test = "import unittest\nclass Bad(unittest.TestCase):\n    def test_bad(self): self.fail()\n"
    waiver = 'waive = [{ rule = "suite", reason = "no waiver excuses a failed test" }]'
    waiver += '\ntest.requires = ["pytest"]'
    project = (
        pebble().write("tests/test_bad.py", test).settings(f"test.command = {json.dumps(command)}\n{waiver}")
    )
    assert words in project.run(expect=1).claim("suite")
