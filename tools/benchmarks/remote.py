"""What `--test-on ssh://` adds to the wait after one of felloe's test files is edited, with all caches warm.

The remote machine is the tests' own box: a container on this machine, with a real sshd. So the figure is
wheelyard's own share, with no network's delay in it. Prints a Markdown table of medians.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import docker

CHECKOUT = Path(__file__).resolve().parent.parent.parent
sys.path.append(str(CHECKOUT / "tests/support"))
from remote_machines import SshBox  # noqa: E402

TESTS = "tests/runtime/test_felloe_tape.py"
MOST_SECONDS_MORE = 3


def _seconds_after_an_edit(project: Path, place: str, env: dict[str, str]) -> float:
    with (project / TESTS).open("a") as stream:
        stream.write(f"# {time.time_ns()}\n")
    argv = [sys.executable, "-m", "wheelyard", "run", "--with=cpu", f"--test-on={place}"]
    started = time.perf_counter()
    subprocess.run(
        argv,
        cwd=project,
        env={**os.environ, **env, "WHEELYARD_TEST_PATHS": TESTS},
        stdout=sys.stderr,
        check=True,
    )
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="default: %(default)s")
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        project = Path(folder, "project")
        subprocess.run(["git", "clone", "-q", CHECKOUT, project], check=True)
        box = SshBox(docker.from_env(), Path(folder), stack)
        turns = [
            [_seconds_after_an_edit(project, place, box.env) for place in ("here", box.url)]
            for _ in range(1 + repeats)
        ]
    here, there = (statistics.median(seconds) for seconds in zip(*turns[1:], strict=True))
    met = "yes" if there - here <= MOST_SECONDS_MORE else "NO"
    print("| here | over ssh | more | target | met | over ssh, the first time |\n|---|---|---|---|---|---|")
    cells = [f"{here:.1f} s", f"{there:.1f} s", f"{there - here:.1f} s", f"{MOST_SECONDS_MORE} s", met]
    print(f"| {' | '.join(cells)} | {turns[0][1]:.1f} s |")


if __name__ == "__main__":
    main()
