import pytest

from wheel_maker import make_wheel
from wheelyard.base.metadata import read_wheel_metadata
from wheelyard.project.suite import PytestSettings
from wheelyard.project.suite_files import arrange_files

SHIPPED = ["demo/__init__.py", "demo/core.py", "demo/data/table.csv", "demo/checks/test_shipped.py"]


def arranged(tmp_path, names, shipped=SHIPPED, allowed=()):
    wheel = read_wheel_metadata(make_wheel(tmp_path, dict.fromkeys(shipped, "")))
    is_test = PytestSettings({}).test_matcher()
    return arrange_files(dict.fromkeys(names, "0"), wheel, "", is_test=is_test, allowed=set(allowed))


@pytest.mark.parametrize("root", ["", "src/", "bindings/python/"])
def test_the_tests_get_everything_but_the_packages_own_code(tmp_path, root):
    others = ["README.rst", "data/a.json", f"{root}demo/core.c", f"{root}demo/data/unshipped.csv"]
    tests = [
        f"{root}demo/{name}" for name in ("test_a.py", "conftest.py", "tests/helpers.py", "io/test_b.py")
    ]
    forgotten = [f"{root}demo/io/__init__.py", f"{root}demo/_old.so"]
    found = arranged(tmp_path, [*others, *tests, *forgotten, *(root + name for name in SHIPPED)])
    assert list(found.listing) == [*others, *tests]
    assert found.rules["source_roots"] == {"demo": root.rstrip("/")}
    assert found.rules["suite_modules"] == {
        "demo.conftest": f"{root}demo",
        "demo.io.test_b": f"{root}demo/io",
        "demo.test_a": f"{root}demo",
        "demo.tests": f"{root}demo",
    }


def test_a_fixture_with_the_packages_name_is_left_alone(tmp_path):
    fixture = ["tests/projects/demo/__init__.py", "tests/projects/demo/core.py"]
    assert list(arranged(tmp_path, [*fixture, "src/demo/__init__.py"]).listing) == fixture
    assert list(arranged(tmp_path, fixture).listing) == fixture


def test_a_wheel_of_one_module_replaces_just_that(tmp_path):
    found = arranged(tmp_path, ["lib/single.py", "lib/single.c"], shipped=["single.py"])
    assert (list(found.listing), found.rules["source_roots"]) == (["lib/single.c"], {"single": "lib"})


def test_sources_that_the_wheel_forgot_may_not_be_imported_unless_they_are_the_suites(tmp_path):
    helpers = [
        "tools/__init__.py",
        "testing_utils.py",
        "integration/__init__.py",
        "setup.py",
        "named/__init__.py",
    ]
    names = ["demo/__init__.py", "second/__init__.py", "src/extra.py", "deep/er/__init__.py", *helpers]
    found = arranged(tmp_path, names, allowed=["integration/test_a.py", "named"])
    assert found.rules["unshipped"] == {"extra": "src/extra.py", "second": "second"}


def test_a_package_of_tests_may_be_imported_whatever_its_name(tmp_path):
    suite = ["acceptance/__init__.py", "acceptance/util.py", "acceptance/io/test_a.py"]
    forgotten = ["extras/__init__.py", "extras/a.py", "extras/b.py", "extras/test_a.py"]
    assert arranged(tmp_path, [*suite, *forgotten, *SHIPPED]).rules["unshipped"] == {"extras": "extras"}
