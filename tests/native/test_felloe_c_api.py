import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import felloe

CASE_FILES = sorted(Path(__file__).parent.glob("cases_*.c"))
CASES = [name for path in CASE_FILES for name in re.findall(r'\{"(\w+)", \1\}', path.read_text())]
LIBRARY = Path(felloe.get_library_dir()) / "libfelloe.so"
HAS_FILESYSTEM = felloe.build_info()["filesystem"]
with_filesystem = pytest.mark.skipif(not HAS_FILESYSTEM, reason="this build has no filesystem")


def build_plugin(toolchain, name, *definitions):
    return toolchain.build_c99(toolchain.here / "plugin.c", name, "-shared", "-fPIC", *definitions)


@pytest.fixture(scope="module")
def run_case(toolchain):
    build_plugin(toolchain, "echo.so")
    # The sanitizer's leak check shows that each call frees what the header says it does.
    sanitizer = "-fsanitize=thread" if "tsan" in os.environ.get("LD_PRELOAD", "") else "-fsanitize=address"
    runtime = Path(toolchain.run(*toolchain.cc, "-print-file-name=libasan.so").strip()).resolve().parent
    program = toolchain.build_c99(
        toolchain.here / "check.c", "cases", *CASE_FILES, "-pthread", sanitizer, f"-Wl,-rpath,{runtime}"
    )
    return lambda name: toolchain.run(program, name, env={**os.environ, "ASAN_OPTIONS": "detect_leaks=1"})


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[with_filesystem] * name.startswith("files_")) for name in CASES]
)
def test_c_case(run_case, name):
    assert run_case(name) == ("closing\ncleaned up\n" if name == "files_plugin" else "")


@with_filesystem
@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("-DABI_VERSION=2", "ABI version 2.*needs version 1"),
        ("-DSIZE=8", "size 8"),
        ("-DCLEANUP=NULL", "lacks 'cleanup'"),
        ("-DFL_InitFilesystemPlugin=other", "does not export FL_InitFilesystemPlugin"),
    ],
)
def test_a_bad_plugin_is_refused(toolchain, definition, message):
    plugin = build_plugin(toolchain, re.sub(r"\W", "", definition) + ".so", definition)
    with pytest.raises(felloe.errors.FailedPreconditionError, match=message):
        felloe.fs.load_plugin(plugin)
    assert "echo" not in felloe.fs.schemes()


@with_filesystem
def test_a_plugin_loads_from_python(toolchain):
    felloe.fs.load_plugin(build_plugin(toolchain, "good.so"))
    assert felloe.fs.File("echo://hello").read(1, 99) == b"ello"
    felloe.fs.unregister("echo")


@with_filesystem
def test_the_c99_example_predicts_what_python_does(toolchain):
    examples, folder = toolchain.root / "runtime" / "examples", toolchain.folder
    output = toolchain.run(sys.executable, examples / "train_digits.py", "--save", folder)
    assert float(output.split()[-1]) >= 0.95
    program = toolchain.build_c99(examples / "predict.c", "predict")
    predictions = list(map(int, toolchain.run(program, "digits.graph", "images.npy").split()))
    assert predictions == np.load(folder / "predictions.npy").tolist() and set(predictions) == set(range(10))
    assert b"libpython" not in program.read_bytes() + LIBRARY.read_bytes()
    damaged = subprocess.run(
        [program, "images.npy", "images.npy"], cwd=folder, capture_output=True, text=True
    )
    assert damaged.returncode == 1 and damaged.stderr.startswith("DATA_LOSS: ")


def test_the_library_exports_exactly_the_checked_in_list_and_the_header_declares_it(toolchain):
    listed = set(re.findall(r"FL_\w+", (toolchain.root / "runtime/src/api/exports.map").read_text()))
    nm = toolchain.run(*toolchain.cc, "-print-prog-name=nm").strip()
    exported = {line.split()[-1] for line in toolchain.run(nm, "-D", "--defined-only", LIBRARY).splitlines()}
    header = (Path(felloe.get_include()) / "felloe.h").read_text()
    declared = set(re.findall(r"^FL_API [^(]*\b(FL_\w+)\(", header, re.MULTILINE)) - {
        "FL_InitFilesystemPlugin"
    }
    assert exported == listed == declared


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"FELLOE_BACKEND": "hip", "HIP_PLATFORM": "nvidia"},
            "HIP_PLATFORM is 'nvidia', but felloe builds HIP only for 'amd'",
        ),
        ({"FELLOE_BACKEND": "rocm"}, "FELLOE_BACKEND is 'rocm', but must be one of: cpu, cuda, hip"),
    ],
)
def test_the_build_refuses_bad_settings_with_the_reason(toolchain, settings, message):
    command = ["cmake", "-P", toolchain.root / "runtime/cmake/settings.cmake"]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **settings})
    assert result.returncode != 0 and message in " ".join(result.stderr.split())
