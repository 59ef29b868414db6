"""Small suites for the tests of `wheelyard pytest` and `wheelyard merge`, run through the command line."""

import json
import os
import subprocess
import sys
import textwrap
import time
from collections import Counter
from pathlib import Path

from wheelyard.inside.processes import is_alive

# Importable by every suite: `ran(x)` leaves evidence that does not depend on the runner's own account.
_WITNESS = """
import os

def ran(what):
    with open(os.environ["WITNESS"], "a") as stream:
        stream.write(f"{what}\\n")

def first_time(name):
    marker = f"{os.environ['WITNESS']}.{name}"
    if os.path.exists(marker):
        return False
    open(marker, "w").close()
    return True
"""


class Run:
    def __init__(self, process, out):
        self.code = process.returncode
        self.output = process.stdout
        self.out = out
        assert "Traceback (most recent call last)" not in self.output or "INTERNALERROR" in self.output, (
            self.output
        )

    def __repr__(self):
        return f"exit {self.code}:\n{self.output}"

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text())

    @property
    def outcomes(self):
        """By the name of each test, or the file of a collector."""
        found = {test["nodeid"].split("::", 1)[-1]: test["outcome"] for test in self.report["tests"]}
        assert len(found) == len(self.report["tests"]), "a test has two results"
        return found

    def test(self, name):
        (found,) = (test for test in self.report["tests"] if test["nodeid"].endswith(name))
        return found


class Suite:
    def __init__(self, folder: Path, files):
        self.folder = folder / "a suite"
        self._witness = folder / "witness"
        self._witness.write_text("")
        (folder / "lib").mkdir()
        (folder / "lib/witness.py").write_text(_WITNESS)
        unwanted = (
            "PYTEST_",
            "PYTHONHASHSEED",
            "PYTHONDONTWRITEBYTECODE",
            "CUDA_",
            "ROCR_",
            "HIP_",
            "GITHUB_",
        )
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)} | {
            "LD_LIBRARY_PATH": str(folder / "driver"),  # where a test may install the stand-in
            "STAND_IN_GPUS": "90,90,90,90",
            "WITNESS": str(self._witness),
            "PYTHONPATH": str(folder / "lib"),
            "PYTHONPYCACHEPREFIX": str(folder.parent / "bytecode"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "xdist.plugin",
            "CUDA_VISIBLE_DEVICES": "",
            "ROCR_VISIBLE_DEVICES": "",
        }
        self.write({"pytest.ini": "[pytest]\nnorecursedirs = out* merged\n"} | files)

    def write(self, files):
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(content).lstrip("\n"))

    def start(self, command, **variables):
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def finish(self, process, out="out"):
        try:
            output, _ = process.communicate(timeout=240)
        finally:
            process.kill()
        return Run(subprocess.CompletedProcess(process.args, process.returncode, output), self.folder / out)

    def wheelyard(self, command, *words, out="out", **variables):
        return self.finish(
            self.start([sys.executable, "-m", "wheelyard", command, "--out", out, *words], **variables), out
        )

    def run(self, *words, **options):
        return self.wheelyard("pytest", *words, **options)

    def merge(self, *words):
        return self.wheelyard("merge", *words, out="merged")

    def shards(self, count, *words):
        """Run them all, each with a hash seed of its own, and merge them."""
        for index in range(1, count + 1):
            run = self.run(f"--shard={index}/{count}", *words, out=f"outs/{index}", PYTHONHASHSEED=str(index))
            assert run.code in (0, 1), run
        return self.merge("outs")

    def witnessed(self):
        """What `ran` was given since the last call."""
        lines = self._witness.read_text().splitlines()
        self._witness.write_text("")
        return Counter(lines)

    def await_witness(self):
        assert eventually(lambda: self._witness.read_text().endswith("\n"))
        return self._witness.read_text().splitlines()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def all_gone(pids):
    return eventually(lambda: not any(is_alive(int(pid)) for pid in pids))
