import os
import subprocess
import sys
import threading

import pytest
from wheelyard.engines.worker import device_options

from wheelyard.base import logs, owner
from wheelyard.base.locks import Slots
from wheelyard.base.machine import GIB, Resources, measure
from wheelyard.engines.network import read_network_settings
from wheelyard.gpu import devices


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b\n",
            "sys/fs/cgroup/a/b/cpu.max": "max 100000",
            "sys/fs/cgroup/a/b/memory.max": "max",
            "sys/fs/cgroup/a/cpu.max": "250000 100000",
            "sys/fs/cgroup/memory.max": str(5 * GIB),
        },
        {
            "proc/self/cgroup": "4:memory:/job\n2:cpu,cpuacct:/docker/abc\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": str(5 * GIB),
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_count_wherever_they_are_set(tmp_path, monkeypatch, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    found = measure(lay_out(tmp_path, {"proc/meminfo": "MemAvailable: 99999999 kB\n", **files}))
    assert found == Resources(3, 5 * GIB)
    assert (found.jobs(device_code=False), found.jobs(device_code=True)) == (3, 2)


def test_slots_never_grant_more_than_there_are():
    slots, granted = Slots(3), []

    def take_two():
        with slots.take(2) as count:
            granted.append(count)

    with slots.take() as first, slots.take(8) as rest:
        waiting = threading.Thread(target=take_two)
        waiting.start()
        waiting.join(0.05)
        assert (first, rest, granted) == (1, 2, [])
    waiting.join()
    assert granted == [2]


def test_a_run_is_abandoned_once_its_process_is_gone():
    program = "from wheelyard.base.owner import run_name; print(run_name())"
    dead = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.strip()
    machine = dead.split("-")[1]
    assert owner.is_abandoned(f"{dead}-1")
    assert owner.is_abandoned(f"wheelyard-{machine}-{os.getpid()}-1-1")  # its number has been given out again
    assert not owner.is_abandoned(f"{owner.run_name()}-1")
    assert not owner.is_abandoned(dead.replace(machine, "0" * 8))
    assert not owner.is_abandoned("wheelyard-database")


def test_a_log_hides_a_secret_split_across_reads_and_keeps_both_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "HEAD_BYTES", 100)
    monkeypatch.setattr(logs, "TAIL_BYTES", 50)
    log = logs.StepLog(tmp_path / "log", logs.Redactor({"password": "<secret>"}))
    for block in (b"the pass", b"word \xff\n", *[b"filler\n"] * 1000, b"the end"):
        log.write(block)
    log.close()
    content = log.path.read_bytes()
    assert content.startswith(b"the <secret> \xff\n")
    assert content.endswith(b"the end\n")
    assert b"bytes of output left out" in content
    assert len(content) < 200


def test_pips_settings_are_carried_over_to_uv(tmp_path):
    conf = "[global]\nindex-url = https://me:p%40ss@mirror.example/simple\n"
    conf += "cert = {0}/ca.pem\nfind-links = {0} /absent\n"
    lay_out(tmp_path, {".config/pip/pip.conf": conf.format(tmp_path), "ca.pem": ""})
    downloads = read_network_settings(
        {"HOME": str(tmp_path), "HTTPS_PROXY": "http://proxy.example:3128", "OTHER": "x"}
    )
    env = downloads.env(lambda mount: str(mount.host))
    assert env["UV_INDEX_URL"] == "https://me:p%40ss@mirror.example/simple"
    assert (env["SSL_CERT_FILE"], env["UV_FIND_LINKS"]) == (f"{tmp_path}/ca.pem", str(tmp_path))
    assert env["https_proxy"] == "http://proxy.example:3128"
    assert "OTHER" not in env
    said = "https://mirror.example/simple/x/ through proxy.example:3128 as p@ss"
    assert logs.Redactor(downloads.redactions).text(said) == "https://<mirror>/x/ through <proxy> as <mirror>"


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, [0, 1]), ("", []), ("1,0", [1, 0]), ("GPU-bb", [1]), ("0,7,1", [0])]
)
def test_nvidia_gpus_follow_the_callers_choice(tmp_path, monkeypatch, visible, expected):
    rows = "0, GPU-aaaa, 9.0, 580.1, NVIDIA H100\\n1, GPU-bbbb, 12.0, 580.1, RTX 5090\\n"
    lay_out(tmp_path, {"nvidia-smi": f"#!/bin/sh\nprintf '{rows}'"}).joinpath("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = devices.find_gpus("cuda", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert [gpu.index for gpu in found] == expected
    requests = device_options(found).get("device_requests", [])
    assert [uuid for request in requests for uuid in request.device_ids] == [gpu.uuid for gpu in found]


def test_amd_gpus_come_from_the_kernels_topology_with_numeric_groups(tmp_path):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {
        f"{nodes}/0/properties": "gfx_target_version 0\n",
        f"{nodes}/1/properties": "gfx_target_version 90010\n",
    }
    lay_out(tmp_path, {"dev/kfd": "", "dev/dri/renderD128": "", **files})
    assert [gpu.arch for gpu in devices.find_gpus("rocm", {}, tmp_path)] == ["gfx90a"]
    assert devices.amd_device_nodes(tmp_path) == (["/dev/kfd", "/dev/dri"], [str(tmp_path.stat().st_gid)])
