"""A kit, from `wheelyard kit` through a machine that has only Python to a staged release."""

import hashlib
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import zipfile

from pebbles import for_gpu
from subjects import PYTHON, Ran, lay_out, wait_until
from wheelyard.config.interpreters import INTERPRETERS
from wheelyard.inside.kit_main import NEEDS_FILE

BARE_PYTHON = [sys._base_executable, "-I", "-S"]  # with no package at all


def make_kit(project, *words):
    project.commit()
    project.run("build", "--out", "../build")
    project.run("kit", "--from", "../build", *words, "--out", "../kit.pyz")
    return project.folder.parent / "kit.pyz"


def run_kit(project, *words, out="../tested", python=BARE_PYTHON, **options):
    return project.run("../kit.pyz", *words, "--out", out, program=python, **options)


def test_a_kit_proves_its_wheel_with_nothing_but_python_and_a_release_takes_that(pebble, docker_client):
    project = pebble().settings('test.requires = ["six"]\ntest.workers = 2\n')
    project.write("tests/test_six.py", "import six\ndef test_six():\n    assert six.PY3\n")
    project.write("tests/shell.bats", '@test "python" {\n  python -c "import pebble"\n}\n')
    kit = make_kit(project)
    top = kit.parent
    (top / "far").mkdir()
    (top / "far").chmod(0o777)
    image = project.run("image", "--out", "../images").target["images"]["test"]
    for index in (1, 2):
        docker_client.containers.run(
            image,
            [
                "/opt/wheelyard/python/bin/python",
                "/kit.pyz",
                "--shard",
                f"{index}/2",
                "--out",
                f"/far/{index}",
            ],
            environment={"PATH": "/usr/bin:/bin"},
            volumes=[f"{kit}:/kit.pyz:ro", f"{top / 'far'}:/far"],
            hostname="borrowed",
            user=os.getuid() or 4321,
            network_mode="none",
            remove=True,
        )
    assert Ran(0, "", top / "far/1").target["outcome"] == "partial"
    merged = project.run("merge", "../build", "../far", "--out", "../merged")
    assert (merged.target["outcome"], set(merged.claims.values())) == ("proven", {"held"})
    assert merged.claim("suite") == "4 passed; they ran on borrowed, outside the clean image"

    project.run("release", "stage", "../merged", "--out", "../staged")
    project.run("release", "verify", "../staged")
    (target,) = json.loads((top / "staged/manifest.json").read_text())["targets"]
    (machine,) = target["evidence"]["tests"]["machines"]
    assert (machine["route"], machine["name"], machine["clean_image"]) == ("kit", "borrowed", False)


def test_a_kits_result_counts_only_for_its_own_wheel(pebble):
    project = pebble()
    make_kit(project)
    assert run_kit(project).target["outcome"] == "proven"
    project.run("release", "stage", "../build", "../tested", "--out", "../staged")
    assert "holds the build" in run_kit(project, out="../build", expect=2).output

    project.run("build", "--out", "../other", env={"WHEELYARD_BUILD_STRIP": "false"})
    assert (
        "different wheels" in project.run("merge", "../other", "../tested", "--out", "../m", expect=1).output
    )


def test_a_thin_kit_takes_the_machines_packages_and_records_them(pebble, tmp_path):
    project = pebble().settings('test.requires = ["gravel>=2"]\n')
    project.write("tests/test_gravel.py", "import gravel\ndef test_it():\n    assert gravel.sand.FINE\n")
    make_kit(project, "--thin")

    def machine_with(version):
        site = tmp_path / f"site-{version}"
        metadata = f"Name: gravel\nVersion: {version}\nRequires-Dist: sand\n"
        files = {
            "gravel/__init__.py": "import sand\n",
            f"gravel-{version}.dist-info/METADATA": metadata,
            f"gravel-{version}.dist-info/RECORD": "gravel/__init__.py,,\n",
            "sand.py": "FINE = True\n",
            "sand-0.3.egg-info/PKG-INFO": "Name: sand\nVersion: 0.3\n",
            "pebble.py": "raise SystemExit('the copy of the machine')\n",
        }
        return {"PYTHONPATH": str(lay_out(site, files))}

    python = [sys._base_executable, "-S"]
    assert "lacks gravel>=2, which" in run_kit(project, expect=3).output
    too_old = run_kit(project, python=python, env=machine_with("1.0"), expect=3)
    assert ("(it has 1.0)" in too_old.output, too_old.target["outcome"]) == (True, "blocked")
    ran = run_kit(project, python=python, env=machine_with("2.1"))
    assert ran.target["outcome"] == "proven"
    assert ran.target["evidence"]["tests"]["machines"][0]["own_packages"] == ["gravel==2.1", "sand==0.3"]


def test_a_kit_asks_the_driver_of_the_machine_that_runs_it(pebble):
    project = pebble()
    for_gpu(project, gpus="52,86", driver=project.folder / "driver")
    make_kit(project, "--thin")
    ran = run_kit(project)
    assert (ran.target["outcome"], ran.claims["device"]) == ("proven", "held")
    assert "ran on GPU 1 (Stand-in 86), with the driver for CUDA 13.2" in ran.claim("device")
    assert run_kit(project, env={"CUDA_VISIBLE_DEVICES": "0"}).target["outcome"] == "not-device-tested"


def test_a_wrong_machine_and_a_damaged_kit_each_get_one_line(pebble):
    project = pebble()
    kit = make_kit(project, "--thin")
    whole = kit.read_bytes()
    with zipfile.ZipFile(kit) as archive:
        starter = {name: archive.read(name) for name in archive.namelist()}
        payload = whole[: archive.infolist()[0].header_offset]

    def refusal(payload, expect=3, **needs):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr("__main__.py", starter["__main__.py"])
            archive.writestr(NEEDS_FILE, json.dumps(json.loads(starter[NEEDS_FILE]) | needs))
        kit.write_bytes(payload + packed.getvalue())
        return run_kit(project, expect=expect).output.splitlines()

    other = next(each.version for each in INTERPRETERS if each.name != PYTHON)
    for needs, words in (
        ({"python": f"CPython {other}"}, f"this kit is for CPython {other} on linux-x86_64, and this is"),
        ({"platform": "linux-aarch64"}, "on linux-aarch64, and this is"),
        ({"glibc": [9, 0]}, "needs glibc 9.0"),
    ):
        (line,) = refusal(payload, **needs)
        assert words in line
    (line,) = refusal(payload[: len(payload) // 2])
    assert "is damaged" in line

    swapped = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(payload)) as old, tarfile.open(fileobj=swapped, mode="w:gz") as new:
        for member in old:
            content = old.extractfile(member).read() if member.isreg() else b""
            content += b"\0" * (member.name == "wheel")
            member.size = len(content)
            new.addfile(member, io.BytesIO(content))
    payload = swapped.getvalue()
    as_packed = {"size": len(payload), "sha256": hashlib.sha256(payload).hexdigest()}
    assert "not the one that was built" in "".join(refusal(payload, expect=1, **as_packed))


def test_a_kit_that_is_stopped_leaves_nothing(pebble, tmp_path):
    holder = (
        f"import os, time\ndef test_hold():\n    os.symlink(str(os.getpid()), {str(tmp_path / 'pid')!r})\n"
    )
    project = pebble().write("tests/test_hold.py", holder + "    time.sleep(600)\n")
    make_kit(project, "--thin")
    (tmp_path / "tmp").mkdir()
    words, env = ("../kit.pyz", "--out", "../tested"), {"TMPDIR": str(tmp_path / "tmp")}
    with project.running(*words, program=BARE_PYTHON, env=env) as process:
        wait_until((tmp_path / "pid").is_symlink)
        process.send_signal(signal.SIGTERM)
        project.finish(process, expect=130)
    state = ["ps", "-o", "stat=", "-p", os.readlink(tmp_path / "pid")]
    wait_until(lambda: subprocess.run(state, capture_output=True, text=True).stdout[:1] in ("", "Z"), 30)
    assert os.listdir(tmp_path / "tmp") == []
    assert not (tmp_path / "tested/report.json").exists()


def test_kit_builds_first_if_it_must_and_replaces_no_other_file(pebble):
    project = pebble()
    assert "is no kit" in project.run("kit", "--out", "setup.py", expect=2).output
    for _ in range(2):
        assert (
            "wheelyard merge wheelyard-out DIR" in project.run("kit", "--thin", "--out", "../kit.pyz").output
        )
    assert (
        "needs one target"
        in project.run("kit", "--with", "py311,py312", "--out", "../k.pyz", expect=2).output
    )
