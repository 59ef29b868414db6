import pytest

from subjects import lay_out
from wheelyard.project.suite import PytestSettings, find_suite

FILES = dict.fromkeys(["tests/test_a.py", "checks/one/test_b.py", "src/pkg/__init__.py"], "")


def found(root, files):
    suite = find_suite(lay_out(root, FILES | files), ".", set(FILES | files))
    return suite.paths, suite.in_package


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "\ufeff[pytest]\r\ntestpaths =\r\n  checks\r\n  gone\r\n"),
        (".pytest.toml", '[pytest]\ntestpaths = ["checks/"]'),
        ("pyproject.toml", '[tool.pytest]\ntestpaths = ["check*"]'),
        ("pyproject.toml", '[tool.pytest.ini_options]\ntestpaths = "./checks"'),
        ("tox.ini", "[pytest]\ntestpaths = checks"),
        ("setup.cfg", "[tool:pytest]\ntestpaths = checks"),
    ],
)
def test_testpaths_are_read_from_each_of_pytests_files(tmp_path, name, text):
    assert found(tmp_path, {name: text}) == (["checks"], [])


def test_with_no_testpaths_all_that_pytest_would_find_counts(tmp_path):
    more = dict.fromkeys(["build/test_c.py", ".hidden/test_d.py", "src/pkg/tests/test_e.py"], "")
    assert found(tmp_path, more) == (["tests", "checks/one/test_b.py"], ["src/pkg/tests/test_e.py"])


def test_the_packages_source_is_never_copied(tmp_path):
    files = {"pytest.ini": "[pytest]\ntestpaths = src tests", "src/pkg/test_c.py": ""}
    assert found(tmp_path, files) == (["tests"], ["src/pkg/test_c.py"])


def test_a_tracked_test_that_is_not_on_disk_is_absent(tmp_path):
    assert find_suite(lay_out(tmp_path, FILES), ".", {*FILES, "more/test_c.py"}).absent == ["more/test_c.py"]


def test_settings_files_that_arguments_name_are_found():
    assert PytestSettings({"addopts": "--cov-config=ci/cov.ini"}).named_files(["-c", "b.ini"]) == [
        "ci/cov.ini",
        "b.ini",
    ]
