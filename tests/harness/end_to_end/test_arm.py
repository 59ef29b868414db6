"""Wheels for linux-aarch64, built on this machine and tested under its emulator."""

import pytest

from pebbles import BACKENDS
from release_servers import docker_registry

ON_ARM = """import ctypes, platform, subprocess, sys
def test_machine():
    child = [sys.executable, "-c", "import pebble, platform; print(platform.machine())"]
    assert platform.machine() == subprocess.check_output(child, text=True).strip() == "aarch64"
    capabilities, sve = ctypes.CDLL(None).getauxval(16), 1 << 22
    assert capabilities and not capabilities & sve
"""
MORE = """cimport numpy
numpy.import_array()
cdef extern from "yaml.h":
    const char* yaml_get_version_string()
def describe(numpy.ndarray array):
    return array.ndim, yaml_get_version_string()[:2]
"""
USES_MORE = """import numpy, cythonic.more
def test_more():
    assert cythonic.more.describe(numpy.eye(2)) == (2, b"0.")
"""
CXX_PROBE = """#include <omp.h>
int main() { try { throw omp_get_max_threads(); } catch (int threads) { return threads < 1; } }
"""
# For each backend: its file, what makes it use C++ and OpenMP, and what runs the probe.
WITH_CXX_AND_OPENMP = {
    "meson-python": (
        "meson.build",
        [("'c')", "'c', 'cpp')"), ("install: true", "install: true, dependencies: dependency('openmp')")],
        "probe = meson.get_compiler('cpp').run(files('probe.cc')[0], dependencies: dependency('openmp'))\n"
        "assert(probe.compiled() and probe.returncode() == 0)\n",
    ),
    "scikit-build-core": (
        "CMakeLists.txt",
        [("LANGUAGES C)", "LANGUAGES C CXX)\nfind_package(OpenMP REQUIRED)")],
        "target_link_libraries(_c PRIVATE OpenMP::OpenMP_C)\n"
        "try_run(code compiled SOURCES ${CMAKE_SOURCE_DIR}/probe.cc LINK_LIBRARIES OpenMP::OpenMP_CXX)\n"
        "if(NOT code STREQUAL 0)\nmessage(FATAL_ERROR ${code})\nendif()\n",
    ),
}
ELF_AARCH64 = b"\xb7\0"
slow = pytest.mark.slow


@pytest.mark.parametrize(
    "backend", ["setuptools", *(pytest.param(name, marks=slow) for name in list(BACKENDS)[1:])]
)
def test_an_arm_wheel_is_proven_with_no_change_to_the_project(pebble, backend):
    project = pebble(backend).write("tests/test_machine.py", ON_ARM)
    project.commit()
    ran = project.run("run", "--with", "aarch64")
    assert ran.target["id"].endswith("-cpu-aarch64")
    assert (ran.target["outcome"], set(ran.claims.values())) == ("proven", {"held"})
    assert ran.claim("suite") == "3 passed; they ran under emulation, and not on such a processor"
    assert ran.claim("stands-alone").startswith("2 modules")
    assert ran.wheel.name.endswith("-manylinux_2_28_aarch64.whl")
    ((name, module),) = [(name, content) for name, content in ran.members.items() if name.endswith(".so")]
    assert (name.endswith("-aarch64-linux-gnu.so"), module[18:20]) == (True, ELF_AARCH64)


@pytest.mark.parametrize("backend", ["meson-python", pytest.param("scikit-build-core", marks=slow)])
def test_the_compilers_own_libraries_serve_the_builds_programs_and_are_bundled(pebble, backend):
    file, edits, probing = WITH_CXX_AND_OPENMP[backend]
    project = pebble(backend).write("probe.cc", CXX_PROBE).write(file, BACKENDS[backend][file] + probing)
    for old, new in edits:
        project.edit(file, old, new)
    project.write("pebble/answer.h", "#include <omp.h>\n#define ANSWER (41 + omp_get_num_threads())\n")
    project.commit()
    ran = project.run("run", "--with", "aarch64")
    assert ran.target["outcome"] == "proven"
    libraries = [content for name, content in ran.members.items() if "/libgomp" in name]
    assert [content[18:20] for content in libraries] == [ELF_AARCH64]


@slow
def test_both_platforms_make_one_release_from_one_sdist(pebble, tmp_path, docker_client):
    project = pebble().settings('platforms = ["linux-x86_64", "linux-aarch64"]\n')
    project.commit()
    for index in (1, 2):
        project.run("test", "--shard", f"{index}/2", "--out", f"../shards/{index}")
    native, arm = project.run("merge", "../shards", "--out", "../merged").report["targets"]
    assert (native["outcome"], arm["outcome"], arm["platform"]) == ("proven", "proven", "linux-aarch64")
    assert native["sdist"]["sha256"] == arm["sdist"]["sha256"]
    assert '"cpu-aarch64"' in (project.folder.parent / "merged/timings.json").read_text()
    project.run("release", "stage", "../merged", "--out", "../staged")
    project.run("release", "verify", "../staged")
    assert len(list(project.folder.parent.glob("staged/*.whl"))) == 2

    with docker_registry(tmp_path) as port:
        publish = (
            "release",
            "publish",
            "../staged",
            "--to",
            f"oci://127.0.0.1:{port}",
            "--only",
            "cpu-runtime",
        )
        project.run(*publish)
        assert "already up to date" in project.run(*publish).output
        name = f"127.0.0.1:{port}/pebble-cpu-runtime"
        for architecture in ("amd64", "arm64"):
            docker_client.images.remove(f"pebble-cpu-runtime:1.0-{architecture}")
            image = docker_client.images.pull(name, "latest", platform=f"linux/{architecture}")
            assert image.attrs["Architecture"] == architecture
            assert image.labels["dev.wheelyard.target"].endswith("aarch64") == (architecture == "arm64")
            docker_client.images.remove(image.id, force=True)


@slow
def test_a_fault_that_only_arm_has_fails_there(pebble):
    project = pebble().write("pebble/answer.h", "#define ANSWER ((char)-1 < 0 ? 42 : 0)\n")
    assert project.run("run", "--with", "aarch64", expect=1).claims["suite"] == "failed"


@slow
def test_a_conda_library_is_grafted_and_numpy_and_cython_work(subject):
    project = subject("cythonic").settings('build = { conda = ["yaml"], requires = ["numpy"] }\n')
    more = (
        'Extension("cythonic.more", ["src/more.pyx"], include_dirs=[numpy.get_include()], libraries=["yaml"])'
    )
    project.edit("setup.py", "setup(ext_modules=[", f"import numpy\nsetup(ext_modules=[{more}, ")
    project.edit("pyproject.toml", 'version = "1.0"', 'version = "1.0"\ndependencies = ["numpy"]')
    project.write("src/more.pyx", MORE).write("tests/test_more.py", USES_MORE)
    ran = project.run("run", "--with", "aarch64")
    assert ran.target["outcome"] == "proven"
    assert [content[18:20] for name, content in ran.members.items() if "libyaml" in name] == [ELF_AARCH64]
