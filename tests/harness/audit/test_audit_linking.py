import fnmatch
import importlib.resources
import json

import pytest
from elftools.elf.elffile import ELFFile

from wheel_maker import INFO
from wheelyard.audit import policy
from wheelyard.audit.checks import system

LIBRARY = "demo/_core.so"
MACOS, WINDOWS = "py3-none-macosx_12_0_arm64", "py3-none-win_amd64"


def rules(result):
    return [(finding.rule, finding.path) for finding in result.findings]


def sources(result):
    return {need.name: (need.source, need.provider) for need in result.needs if need.source != "system"}


def test_each_need_is_traced_to_its_source(compilers, audit):
    needs = (
        "libcuda.so.1",
        "libcudart.so.13",
        "libamdhip64.so.5",
        "libtorch_cpu.so",
        "libhelp-0a1b2c3d.so.2",
    )
    helper = "demo.libs/libhelp-0a1b2c3d.so.2"
    files = {
        LIBRARY: compilers.c(needs=needs, rpath="$ORIGIN/../demo.libs"),
        helper: compilers.c(soname=needs[-1]),
        f"{INFO}/licenses/LICENSE": "Ours.",
        f"{INFO}/licenses/THIRD_PARTY": "libhelp: MIT",
    }
    result = audit(files, external={"libtorch*": "torch"})
    assert result.findings == []
    assert sources(result) == {
        "libcuda.so.1": ("driver", None),
        "libcudart.so.13": ("vendor", "CUDA"),
        "libamdhip64.so.5": ("vendor", "ROCm"),
        "libtorch_cpu.so": ("external", "torch"),
        "libhelp-0a1b2c3d.so.2": ("bundled", helper),
    }
    (bundled,) = [library for library in result.libraries if library.bundled]
    assert (bundled.size, bundled.licenses) == (
        files[helper].stat().st_size,
        [f"{INFO}/licenses/THIRD_PARTY"],
    )


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("libgomp.so.1", "external"),
        ("libcudart-0a1b2c3d.so.13", "Bundle"),
        ("libpython3.11.so.1.0", "Do not link libpython"),
        ("/build/lib/libcudart.so", "by name"),
    ],
)
def test_a_need_that_nothing_meets_fails(compilers, audit, name, advice):
    (finding,) = audit({LIBRARY: compilers.c(needs=(name,))}).findings
    assert finding.path == LIBRARY and name in finding.message and advice in finding.remedy


@pytest.mark.parametrize("disguise", ["none", "file name", "file name and SONAME"])
def test_the_driver_is_refused_under_any_name(compilers, audit, disguise):
    driver = compilers.file(".so")
    driver.write_bytes((compilers.nvidia / "lib/stubs/libcuda.so").read_bytes())
    if disguise.endswith("SONAME"):
        compilers.run("patchelf", "--set-soname", "libharmless.so", driver)
    path = "demo.libs/libcuda-0a1b2c3d.so.1" if disguise == "none" else "demo/data/weights.bin"
    assert ("bundled-driver", path) in rules(audit({path: driver}, bundle=("*",)))


def test_a_library_that_only_wraps_the_driver_is_not_one(compilers, audit):
    caller = compilers.c(source="int cuInit(int); int start(void) { return cuInit(0); }")
    shim = compilers.c(source="".join(f"void {name}(void) {{}}" for name in ("cuInit", "a", "b", "c")))
    assert audit({LIBRARY: caller, "demo/libshim.so": shim}).ok


@pytest.mark.parametrize(
    "glob", ["libcudart*", "libcudart.so", "libcudart.so.13", "libcudart.*", "libcudart"]
)
def test_a_vendor_library_is_bundled_only_when_asked_for(compilers, audit, glob):
    path = "demo.libs/libcudart-0a1b2c3d.so.13.2.51"
    files = {path: compilers.c(soname=path.partition("/")[2])}
    assert rules(audit(files, bundle=("libcublas*", "libcudart.so.1"))) == [("bundled-vendor-library", path)]
    assert audit(files, bundle=(glob,)).ok


def test_the_globs_work_as_auditwheel_applies_them():
    def matched(name, globs):
        return any(fnmatch.fnmatch(name, glob) for glob in globs)

    for name in ("libcudart.so.12", "libcublasLt.so.13.1.0", "libcudnn_ops.so.9", "libamdhip64.so.5"):
        assert matched(name, policy.VENDOR_LIBRARIES) and not matched(name, policy.DRIVER_LIBRARIES)
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        assert matched(name, policy.DRIVER_LIBRARIES) and not matched(name, policy.VENDOR_LIBRARIES)
    for name in ("libcurl.so.4", "libcups.so.2", "libcuda_kernels.so", "librocksdb.so.9"):
        assert not matched(name, policy.VENDOR_LIBRARIES + policy.DRIVER_LIBRARIES)


@pytest.mark.parametrize(
    ("rpath", "passes"),
    [
        ("$ORIGIN:${ORIGIN}/../lib", True),
        ("/opt/rocm/lib:/usr/local/cuda-13.2/lib64", True),
        ("$ORIGIN:/home/someone/build", False),
        ("/usr/local/cuda/lib64/stubs", False),
        ("build/lib", False),
        ("$ORIGIN:", False),
    ],
)
def test_build_paths_in_an_rpath(compilers, audit, rpath, passes):
    result = audit({LIBRARY: compilers.c(rpath=rpath, needs=("libcudart.so.13",))})
    assert rules(result) == ([] if passes else [("build-path", LIBRARY)])


def test_the_older_rpath_tag_is_read_too(compilers, audit):
    library = compilers.c(soname="old-style", needs=("libcudart.so.13",))
    compilers.run("patchelf", "--force-rpath", "--set-rpath", "/tmp/build", library)
    assert "/tmp/build" in audit({LIBRARY: library}).findings[0].message


def test_floors_are_those_that_pyelftools_reads_and_must_fit_the_tag(compilers, audit):
    source = "#include <filesystem>\n#include <sys/random.h>\n"
    source += "bool f(char* p) { return getrandom(p, 1, 0) && std::filesystem::exists(p); }"
    library = compilers.link(compilers.file(".cpp", source))
    with library.open("rb") as stream:
        section = ELFFile(stream).get_section_by_name(".gnu.version_r")
        oracle = [aux.name.split("_") for _, versions in section.iter_versions() for aux in versions]
    oracle.sort(key=lambda pair: [int(number) for number in pair[1].split(".")])
    result = audit({LIBRARY: library}, "py3-none-manylinux2014_x86_64")
    assert result.floors == dict(oracle) and result.floors["GLIBC"] == "2.25"
    (finding,) = result.findings
    assert "GLIBC 2.25 (the tag allows 2.17)" in finding.message and "GLIBCXX 3.4.26" in finding.message
    assert audit({LIBRARY: library}, "py3-none-manylinux_2_31_x86_64").ok
    assert rules(audit({LIBRARY: library}, "py3-none-musllinux_1_2_x86_64")) == [("tags", LIBRARY)]


def test_manylinux_rules_are_auditwheels():
    text = (importlib.resources.files("auditwheel.policy") / "manylinux-policy.json").read_text()
    policies = {each["name"]: each for each in json.loads(text)}
    assert set(policies["manylinux_2_39"]["lib_whitelist"]) == system.MANYLINUX_LIBRARIES
    for minor in (5, 12, 17, 24, 26, 27, 28, 31, 34, 35, 36, 39):
        versions = policies[f"manylinux_2_{minor}"]["symbol_versions"]["x86_64"]
        for family, ceiling in system.manylinux_ceilings((2, minor)).items():
            numbered = [tuple(map(int, each.split("."))) for each in versions[family] if each[0].isdigit()]
            assert max(numbered) == ceiling


def test_a_32_bit_big_endian_library_is_read(compilers, audit):
    library = compilers.file(".so")
    compilers.run(
        *("clang-22", "--target=armeb-linux-gnueabi", "-nostdlib", "-shared", "-fuse-ld=lld", "-o", library),
        *("-Wl,-soname,libarm.so,-rpath,$ORIGIN", compilers.file(".c", "int f(void) { return 1; }")),
    )
    result = audit({LIBRARY: library})
    assert (result.libraries[0].soname, result.libraries[0].rpath[0]) == ("libarm.so", "$ORIGIN")
    assert "built for armv7l, but the wheel is tagged manylinux_2_28_x86_64" in result.findings[-1].message


def test_macos_libraries(compilers, audit):
    helper = compilers.darwin("arm64", "11.0", "-install_name", "@rpath/libhelp.dylib")
    good = compilers.darwin("arm64", "12.0", helper, "-rpath", "@loader_path/.dylibs")
    result = audit({LIBRARY: good, "demo/.dylibs/libhelp.dylib": helper}, MACOS)
    assert (result.findings, result.floors) == ([], {"macOS": "12.0"})

    brewed = compilers.darwin("arm64", "11.0", "-install_name", "/opt/homebrew/lib/libomp.dylib")
    bad = compilers.darwin("arm64", "14.0", brewed, helper, "-rpath", "/Users/runner/build")
    assert [rule for rule, _ in rules(audit({LIBRARY: bad, "demo/libhelp.dylib": helper}, MACOS))] == [
        "missing-library",
        "build-path",
        "tags",
    ]


def test_a_universal_wheel_needs_both_machines(compilers, audit):
    tag, universal = "py3-none-macosx_10_15_universal2", compilers.file(".dylib")
    intel, arm = compilers.darwin("x86_64", "10.15"), compilers.darwin("arm64", "11.0")
    compilers.run("llvm-lipo", "-create", intel, arm, "-output", universal)
    assert audit({LIBRARY: universal}, tag).ok
    assert rules(audit({LIBRARY: intel}, tag)) == [("tags", LIBRARY)]


def test_windows_libraries(compilers, audit):
    module, plain = "demo/_core.pyd", compilers.windows("KERNEL32.dll")
    assert sources(audit({module: compilers.windows("cudart64_12.dll")}, WINDOWS)) == {
        "cudart64_12.dll": ("vendor", "CUDA")
    }
    assert rules(audit({module: compilers.windows("Help.dll")}, WINDOWS)) == [("missing-library", module)]
    assert audit({module: compilers.windows("Help.dll"), "demo.libs/help.DLL": plain}, WINDOWS).ok
    assert rules(audit({"demo/nvcuda.dll": plain}, WINDOWS)) == [("bundled-driver", "demo/nvcuda.dll")]
    assert rules(audit({module: plain}, "py3-none-win_arm64")) == [("tags", module)]
    assert rules(audit({module: plain})) == [("tags", module)]
