import pytest

from wheelyard.report.causes import find_cause

BEFORE = "== building the wheel\nsrc/a.c:3:1: warning: unused\n"
AFTER = "Traceback (most recent call last):\nsubprocess.CalledProcessError: failed\nRuntimeError: no build\n"


@pytest.mark.parametrize(
    "cause",
    [
        "src/a.c:7:12: error: 'b' undeclared",
        "src/a.c:1:10: fatal error: b.h: No such file or directory",
        'src/k.cu(4): error: identifier "b" is undefined',
        "pkg/a.pyx:3:4: undeclared name not builtin: b",
        "a.c:(.text+0x5): undefined reference to `b'",
        "CMake Error at CMakeLists.txt:3 (find_package):\n  Could not find B",
        "../meson.build:2:0: ERROR: Dependency b not found",
    ],
)
def test_the_tools_own_line_comes_before_the_backends_traceback(cause):
    assert find_cause(f"{BEFORE}\x1b[1m{cause}\x1b[0m\n{AFTER}") == cause


def test_with_no_tools_line_it_is_the_last_exception():
    assert (find_cause(BEFORE + AFTER), find_cause(BEFORE)) == ("RuntimeError: no build", "")
