"""Speed may never cost truth: whatever the edit, the warm wheel is the cold one, byte for byte."""

import os
import random
import re
import shutil

import pytest

from subjects import git

pytestmark = pytest.mark.slow


def substitute(project, name, pattern, number):
    text = (project.folder / name).read_text()
    assert re.search(pattern, text)
    project.write(name, re.sub(pattern, rf"\g<1>{number}", text))


def header(project, number):
    shadowed = (project.folder / "src/override/marks.h").exists()
    substitute(project, f"src/{'override' if shadowed else 'include'}/marks.h", r"(OFFSET )\d+", number)


def same_size_and_time(project, number):
    path = project.folder / "python/mixed/native.pxd"
    before = path.stat()
    path.write_text(
        re.sub(r"(?<=CYTHON_MARK = )\d", lambda found: str((int(found[0]) + 1) % 10), path.read_text())
    )
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def pxd(project, number):
    substitute(project, "python/mixed/native.pxd", r"(CYTHON_MARK = )\d+", number)


def flags(project, number):
    project.settings(f'build.flags."*.cc" = ["-DMARK={number}"]\n')


def shadowing_header(project, number):
    """Comes, or goes: the file that an earlier build read is not touched either way."""
    if (project.folder / "src/override").exists():
        shutil.rmtree(project.folder / "src/override")
    else:
        project.write("src/override/marks.h", (project.folder / "src/include/marks.h").read_text())
        header(project, number)


def rename_or_delete(project, number):
    extras = sorted(project.folder.glob("src/extra*.c"))
    if not extras:
        project.write("src/extra.c", f'const char* extra(void) {{ return __FILE__ "{number}"; }}\n')
    elif extras[0].name == "extra.c":
        extras[0].rename(extras[0].with_name("extra_renamed.c"))
    else:
        extras[0].unlink()


def switch_branch(project, number):
    project.commit()
    git(project.folder, "switch", "--create", f"branch{number}", "HEAD~1")


def new_toolchain(project, number):
    gcc = '["gcc=13", "gxx=13", "binutils", "sysroot_linux-64=2.28"]'
    project.env["WHEELYARD_TOOLCHAINS"] = (
        "" if project.env.get("WHEELYARD_TOOLCHAINS") else f"{{ cpu.conda.gcc = {gcc} }}"
    )


def test_random_edits(subject, tmp_path):
    project, chance = subject("mixed"), random.Random(2026)
    project.commit()
    edits = [header, same_size_and_time, pxd, flags, switch_branch, new_toolchain]
    edits += [shadowing_header] * 2 + [rename_or_delete] * 3
    chance.shuffle(edits)
    cold = subject("mixed")
    cold.env = project.env
    previous = project.run("build").target["sha256"]
    for edit in edits:
        edit(project, chance.randrange(10, 10**6))
        warm = project.run("build").target["sha256"]
        shutil.rmtree(cold.folder)
        shutil.copytree(project.folder, cold.folder, ignore=shutil.ignore_patterns("wheelyard-out"))
        apart = {"WHEELYARD_CACHE_DIR": str(tmp_path / "cold")}
        assert warm == cold.run("build", "--with", "no-cache", env=apart).target["sha256"], edit.__name__
        assert warm != previous, edit.__name__
        previous = warm


def cache_hits(ran):
    return int(re.search(r"compiler cache: (\d+) hits", ran.log("wheel"))[1])


@pytest.mark.parametrize(
    ("variant", "archs", "one_pass"),
    [
        ("cuda12", '["sm_80", "sm_90"]', "__CUDA_ARCH__ == 800"),
        ("cuda13", '["sm_80", "sm_90"]', "__CUDA_ARCH__ == 900"),
        ("rocm", '["gfx90a", "gfx942"]', "defined(__gfx90a__)"),
    ],
)
def test_device_code_follows_a_header_that_one_architecture_reads(subject, variant, archs, one_pass):
    project = subject("mixed").settings(f'variants = ["{variant}"]\narchs = {archs}\n')
    project.edit("src/device.cu", "1000 + MARK", f'\n#if {one_pass}\n#include "value.h"\n#else\n0\n#endif\n')
    first = project.write("src/value.h", "1234567\n").run("build").target["sha256"]
    warm = project.write("src/value.h", "7654321\n").run("build")
    hits, second = cache_hits(warm), warm.target["sha256"]
    assert hits > 0 and second != first
    assert project.run("build", "--with", "release", "--out", "cold").target["sha256"] == second
    project.write("src/device.txt", "compiled by nothing")
    assert cache_hits(project.run("build")) == hits + 1
