import pytest

from wheelyard.inside.messages.test_job import MissedModule
from wheelyard.results.skips import own_module_findings

FILES = ["tests/test_fast.py", "tests/test_other.py"]


def found(module, importer, reason, vendor=None, test=""):
    missed, skipped = [MissedModule(module, importer, test)], [(f"{FILES[0]}::test_a", reason)]
    return [each.path for each in own_module_findings(missed, skipped, FILES, vendor)]


def test_an_import_inside_a_test_explains_only_that_tests_skip():
    assert found("demo._fast", "", "not built", test=f"{FILES[0]}::test_a") == ["demo/_fast"]
    assert found("demo._fast", FILES[0], "not built", test=f"{FILES[0]}::test_b") == []


@pytest.mark.parametrize(
    ("importer", "reason"),
    [(FILES[0], "not built"), ("tests/conftest.py", "not built"), ("", "needs the Fast extension")],
)
def test_a_skip_is_traced_to_the_module_that_the_wheel_lacks(importer, reason):
    assert found("demo._fast", importer, reason) == ["demo/_fast"]


@pytest.mark.parametrize("importer", [FILES[1], ""])
def test_a_skip_for_another_reason_is_not(importer):
    assert found("demo._fast", importer, "only after breakfast") == []


@pytest.mark.parametrize(
    ("module", "vendor", "is_finding"),
    [
        ("demo._win32", None, False),
        ("demo._cuda", None, False),
        ("demo._cuda", "rocm", False),
        ("demo._cuda", "cuda", True),
        ("demo.gpu_ops", "rocm", True),
        ("demo.window", None, True),
        ("cuda_tools._fast", None, True),
    ],
)
def test_a_module_for_another_machine_is_rightly_absent(module, vendor, is_finding):
    assert bool(found(module, FILES[0], "", vendor)) == is_finding
