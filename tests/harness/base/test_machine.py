import os
import subprocess
import sys
import threading

import pytest

from subjects import lay_out
from wheelyard.base import logs, owner
from wheelyard.base.locks import Slots
from wheelyard.base.machine import GIB, Resources, measure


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
