"""A kit, from `wheelyard kit` through a machine that has only Python to a staged release."""

import json
import os
import sys

from pebbles import for_gpu
from subjects import Ran, lay_out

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
