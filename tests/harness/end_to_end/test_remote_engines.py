"""The whole job on Docker and on Podman over ssh, on machines that see none of this one's folders."""

import json
import signal

import pytest

from pebbles import for_gpu
from subjects import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(params=["docker", "podman"])
def box(request, remote_machine):
    return remote_machine(request.param)


@pytest.fixture
def project(pebble, box, no_index):
    made = pebble()
    made.env |= box.env | no_index | {"WHEELYARD_ENGINE": "auto"}
    return made


def test_the_whole_job_runs_there_and_its_caches_stay_there(project, box):
    asks_git = "import subprocess; subprocess.run(['git', 'describe', '--always'], check=True)\n"
    project.write("setup.py", asks_git + (project.folder / "setup.py").read_text()).commit()
    ran = project.run("run", "--force")
    assert ran.ran == ["sdist", "wheel", "repair", "audit", "test"]
    assert (ran.target["outcome"], set(ran.claims.values())) == ("proven", {"held"})
    (machine,) = ran.target["evidence"]["tests"]["machines"]
    assert (machine["name"], machine["clean_image"]) == (box.program, True)

    project.write("pebble/more.py", "")
    assert "compiler cache: 1 hits, 0 misses" in project.run().log("wheel")
    assert project.run("shell", "--test", "-c", "python -c 'import pebble'; exit 7", expect=7)
    wait_until(lambda: "wheelyard-" not in box.sh(f"{box.program} ps --all"), 30)


def test_a_base_counts_by_its_content_on_every_engine(project, box, docker_client):
    box.send("/tmp", {"base.tar": b"".join(docker_client.api.get_image(_base_of(docker_client)))})
    box.sh(f"{box.program} load --input /tmp/base.tar; rm /tmp/base.tar")
    project.settings(f'test.base = "{_base_of(docker_client)}"\n')
    there = project.run("image").target["images"]
    assert project.run("image", env={"DOCKER_HOST": ""}).target["images"] == there


def _base_of(client):
    return min(tag for image in client.images.list("wheelyard-base") for tag in image.tags)


@pytest.mark.parametrize(("fault", "code"), [("cut", 3), ("kill", 3), (signal.SIGINT, 130)])
def test_a_fault_is_no_result_and_leaves_nothing_running(project, box, fault, code):
    project.write("tests/test_hold.py", "import os\ndef test_hold():\n    os.system('sleep 4242')\n")
    with project.running("run") as process:
        wait_until(lambda: "sleep 4242" in box.processes(), 900)
        if fault == "cut":
            box.cut_connections()
        elif fault == "kill":
            box.sh(f"{box.program} kill $({box.program} ps --quiet)")
        else:
            process.send_signal(fault)
        ran = project.finish(process, expect=code)
    if code == 3:
        assert (ran.target["outcome"], "was lost" in ran.output) == ("blocked", True)
    wait_until(lambda: "sleep 4242" not in box.processes(), 60)


def test_podman_is_asked_for_gpus_by_cdi(pebble, remote_machine, no_index):
    box = remote_machine("podman")
    project = for_gpu(pebble(), gpus="86", driver="/opt/driver")
    project.run("build", "--out", "../build")
    project.env |= box.env | no_index
    without = project.run("test", "--from", "../build")
    assert (without.target["outcome"], "no cuda GPU" in without.output) == ("not-device-tested", True)

    mount = {"hostPath": "/opt/driver", "containerPath": "/opt/driver", "options": ["ro", "bind"]}
    device = {"name": "all", "containerEdits": {"mounts": [mount]}}
    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device]}
    box.send("/etc/cdi", {"nvidia.json": json.dumps(spec).encode()})
    box.send("/opt/driver", {"libcuda.so.1": (project.folder / "driver/libcuda.so.1").read_bytes()})
    assert project.run("test", "--from", "../build").target["outcome"] == "proven"
