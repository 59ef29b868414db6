import struct
import zlib

import pytest

from wheelyard.gpu import compatibility
from wheelyard.gpu.archs import parse_archs

LIBRARY = "demo/_gpu.so"
USUAL = "sm_80 sm_90 compute_90"


def archs(text):
    return parse_archs(text.split())


def rules(result):
    return [(finding.rule, finding.path) for finding in result.findings]


@pytest.mark.parametrize(
    ("built", "flags"),
    [
        (USUAL, ()),
        ("sm_80 compute_80", ("-Xfatbin=-compress-all", "--compress-mode=size")),
        ("sm_80 compute_80", ("-Xfatbin=-compress-all", "--compress-mode=speed")),
        ("compute_75", ("--no-compress",)),
        ("sm_90a sm_100f sm_120 compute_100f", ()),
        ("sm_80 compute_80", ("-rdc=true",)),
    ],
    ids=["default", "zstandard", "lz4", "ptx-alone", "suffixes", "separate-compilation"],
)
def test_nvidia_code_is_what_nvcc_built_and_cuobjdump_lists(compilers, audit, built, flags):
    library = compilers.cuda(built, *flags)
    result = audit({LIBRARY: library}, vendor="cuda", archs=archs(built))
    assert result.findings == []
    assert result.libraries[0].archs == built.split()
    # cuobjdump's list leaves the `f` out of a cubin's name.
    assert set(built.replace("sm_100f", "sm_100").split()) == compilers.cuobjdump_archs(library)


@pytest.mark.parametrize(
    ("flags", "version"), [((), 3), (("--offload-compress",), 2), (("--offload-compress",), 3)]
)
def test_amd_code_is_what_clang_built_and_its_bundler_lists(compilers, audit, flags, version):
    library = compilers.hip("gfx90a:xnack- gfx942 gfx1100", *flags, version=version)
    assert (b"CCOB" + bytes([version]) in library.read_bytes()) == bool(flags)
    result = audit({LIBRARY: library}, vendor="rocm", archs=archs("gfx90a gfx942 gfx1100"))
    assert result.findings == []
    assert result.archs == ["gfx90a:xnack-", "gfx942", "gfx1100"]
    assert set(result.archs) == compilers.llvm_archs(library)


def test_first_version_of_compressed_bundles_has_no_length(compilers, audit):
    """No current Clang writes this version, so plain bundles are wrapped here."""
    section = b""
    for arch in ("gfx90a", "gfx942"):
        plain = compilers.hip(arch, "--offload-device-only", link=False).read_bytes()
        section += b"CCOB" + struct.pack("<HHI8x", 1, 0, len(plain)) + zlib.compress(plain) + bytes(100)
    assert audit({"demo/kernels.hipfb": section}).archs == ["gfx90a", "gfx942"]


def test_files_of_device_code_alone_count_together(compilers, audit):
    source = compilers.file(".cu", "__global__ void nothing() {}")
    files = {
        "demo/_host.so": compilers.c(),
        "demo/a.cubin": compilers.nvcc(".cubin", "-cubin", "-arch=sm_90a", source),
        "demo/b.ptx": compilers.nvcc(".ptx", "-ptx", "-arch=compute_80", source),
        "demo/c.hsaco": compilers.hip(
            "gfx942", "--offload-device-only", "--no-gpu-bundle-output", link=False
        ),
    }
    result = audit(files, archs=archs("sm_90a compute_80 gfx942"))
    assert result.findings == []
    assert [library.archs for library in result.libraries] == [[], ["sm_90a"], ["compute_80"], ["gfx942"]]


def test_a_fat_binary_embedded_as_data_is_found_but_a_stray_magic_number_is_not(compilers, audit):
    fatbin = compilers.nvcc(
        ".fatbin", "-fatbin", "-arch=sm_86", compilers.file(".cu", "__global__ void f() {}")
    )
    embedded = compilers.c(source=f'__asm__(".section .rodata\\n.incbin \\"{fatbin.name}\\"");')
    stray = compilers.c(source='long magic = 0x00100001BA55ED50; char text[] = "__CLANG_OFFLOAD_BUNDLE__";')
    assert audit({LIBRARY: embedded}).archs == ["sm_86", "compute_86"]
    assert audit({LIBRARY: stray}, vendor="cpu").findings == []


@pytest.mark.parametrize("vendor", ["cuda", "rocm"])
def test_gpu_variant_without_device_code_fails(compilers, audit, vendor):
    assert rules(audit({LIBRARY: compilers.c()}, vendor=vendor)) == [("no-device-code", LIBRARY)]


def test_the_other_vendors_code_does_not_count(compilers, audit):
    (finding,) = audit({LIBRARY: compilers.cuda(USUAL)}, vendor="rocm").findings
    assert "no ROCm device code; it has sm_80" in finding.message


def test_a_bundled_vendor_librarys_code_does_not_count(compilers, audit):
    files = {LIBRARY: compilers.c(), "demo.libs/libcublas-0a1b2c3d.so.13": compilers.cuda(USUAL)}
    assert rules(audit(files, vendor="cuda", bundle=("libcublas*",))) == [("no-device-code", LIBRARY)]


def test_cpu_variant_with_device_code_fails(compilers, audit):
    result = audit({LIBRARY: compilers.cuda(USUAL)}, vendor="cpu")
    assert rules(result) == [("unexpected-device-code", LIBRARY)]


def test_nothing_is_demanded_by_default_and_extra_architectures_pass(compilers, audit):
    assert audit({LIBRARY: compilers.c()}).ok
    assert audit({LIBRARY: compilers.cuda(USUAL)}, archs=archs("sm_80")).ok


@pytest.mark.parametrize("promised", ["sm_75", "sm_86", "compute_80", "sm_90a"])
def test_a_missing_architecture_is_named(compilers, audit, promised):
    (finding,) = audit({LIBRARY: compilers.cuda(USUAL)}, archs=archs(f"sm_80 {promised}")).findings
    assert (finding.path, finding.message.partition(";")[0]) == (LIBRARY, f"it lacks the promised {promised}")


def test_each_library_must_keep_the_promise_unless_it_is_named_for_one_gpu(compilers, audit):
    whole, narrow = compilers.cuda(USUAL), compilers.cuda("compute_75", "--no-compress")
    result = audit({LIBRARY: whole, "demo/_more.so": narrow}, archs=archs("sm_90"))
    assert rules(result) == [("missing-arch", "demo/_more.so")]
    assert [name.split()[0] for name in result.gpus[0].partly] == ["7.5"]
    assert audit({LIBRARY: whole, "demo/_sm75.so": narrow}, archs=archs("sm_90")).ok


def test_amd_features_must_not_contradict_the_promise(compilers, audit):
    files = {LIBRARY: compilers.hip("gfx90a:xnack- gfx11-generic")}
    assert audit(files, archs=archs("gfx90a:xnack- gfx1101")).ok
    assert rules(audit(files, archs=archs("gfx90a:xnack+"))) == [("missing-arch", LIBRARY)]


@pytest.mark.parametrize(
    ("code", "gpu", "how"),
    [
        ("sm_80", "8.6", "native"),
        ("sm_86", "8.0", None),
        ("sm_80", "9.0", None),
        ("sm_80 compute_80", "12.0", "jit"),
        ("compute_90", "8.9", None),
        ("compute_90a", "10.0", None),
        ("sm_100a", "10.3", None),
        ("sm_100f", "10.3", "native"),
        ("compute_100f", "12.0", None),
        ("sm_120", "12.1", "native"),
        ("gfx1100", "gfx1101", None),
        ("gfx9-4-generic", "gfx950", "native"),
        ("amdgcnspirv", "gfx942", "jit"),
    ],
)
def test_which_gpus_run_which_code(code, gpu, how):
    assert compatibility.how_it_runs(code.split(), gpu) == how


def test_damaged_device_code_is_a_finding(compilers, audit):
    content = bytearray(compilers.cuda(USUAL).read_bytes())
    start = content.index(bytes.fromhex("50ed55ba01001000"))
    content[start + 8 : start + 16] = struct.pack("<Q", 1 << 40)
    (finding,) = audit({LIBRARY: bytes(content)}).findings
    assert (finding.path, finding.message) == (LIBRARY, "the binary is corrupt: a fat binary is cut short")
