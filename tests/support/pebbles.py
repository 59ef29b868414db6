"""One small, sound package, for each of three build backends. The sabotage suite breaks copies of it."""

from scripted_gpus import OPEN_CUDA, install_driver

PTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }\n"
GPU_TEST = "import pytest\n@pytest.mark.gpu\ndef test_kernel():\n    {}\n"
COMMON = {
    "pebble/__init__.py": "from pebble._c import answer\n",
    "pebble/answer.h": "#define ANSWER 42\n",
    "pebble/c.c": """#include <Python.h>
#include "answer.h"
static PyObject* answer(PyObject* self, PyObject* unused) { return PyLong_FromLong(ANSWER); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_c", 0, -1, methods};
PyMODINIT_FUNC PyInit__c(void) { return PyModule_Create(&definition); }
""",
    "tests/test_answer.py": "import pebble\ndef test_answer():\n    assert pebble.answer() == 42\n",
    "tests/test_type.py": "import pebble\ndef test_type():\n    assert type(pebble.answer()) is int\n",
}
PYPROJECT = """[build-system]
requires = ["{}"]
build-backend = "{}"
[project]
name = "pebble"
version = "1.0"
"""
BACKENDS = {
    "setuptools": {
        "pyproject.toml": PYPROJECT.format("setuptools", "setuptools.build_meta"),
        "setup.py": "from setuptools import Extension, setup\n"
        "setup(packages=['pebble'], ext_modules=[Extension('pebble._c', ['pebble/c.c'])])\n",
        "MANIFEST.in": "graft pebble\n",
    },
    "scikit-build-core": {
        "pyproject.toml": PYPROJECT.format("scikit-build-core", "scikit_build_core.build"),
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.26)
project(pebble LANGUAGES C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
python_add_library(_c MODULE WITH_SOABI pebble/c.c)
install(TARGETS _c DESTINATION pebble)
""",
    },
    "meson-python": {
        "pyproject.toml": PYPROJECT.format("meson-python", "mesonpy"),
        "meson.build": """project('pebble', 'c')
py = import('python').find_installation(pure: false)
py.extension_module('_c', 'pebble/c.c', install: true, subdir: 'pebble')
py.install_sources('pebble/__init__.py', subdir: 'pebble')
""",
    },
}


def lay_pebble(subject, backend="setuptools"):
    for name, text in (COMMON | BACKENDS[backend]).items():
        subject.write(name, text)
    return subject


def for_gpu(
    project, settings="", body=OPEN_CUDA, gpus="75", version=13020, driver="/wheelyard/work/project/driver"
):
    """A CUDA variant, whose tests find the stand-in driver in `driver`: by default, among their own files."""
    install_driver(project.folder / "driver")
    project.write("pebble/kernel.ptx", PTX).write("tests/test_kernel.py", GPU_TEST.format(body))
    project.edit("setup.py", "setup(", "setup(include_package_data=True, ")
    env = f'LD_LIBRARY_PATH = "{driver}", STAND_IN_GPUS = "{gpus}"'
    return project.settings(
        f'variants = ["cuda12"]\narchs = ["compute_75"]\ntest.files = ["driver"]\n'
        f'test.env = {{ {env}, STAND_IN_VERSION = "{version}" }}\n{settings}\n'
    )
