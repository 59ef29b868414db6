"""`wheelyard pytest` beside pytest-split, pytest-shard and plain pytest.

    python tools/benchmarks/sharding.py [trivial] [networkx] [numpy] [--repeats N]

All run one at a time, in one new environment, with warm bytecode and the same timings. A shard's time is the
wall time of its command, and its memory the peak of the proportional set sizes of all its processes.
Every one of wheelyard's shards is run, and merged. Of a peer's, only the one that the timings make heaviest
is run, which can only flatter the peer. Each command counts with its fastest run: a shared machine only ever
adds time, and the slowest of 16 shards would otherwise measure that machine's worst moment.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelyard.inside.processes import descendants

RUNNERS = ["pytest", "pytest-xdist", "pytest-split", "pytest-shard"]
ALGORITHMS = ("least_duration", "duration_based_chunks")
WITHOUT_PEERS = ["-p", "no:pytest-split", "-p", "no:pytest-shard"]
# A pytest plugin that asks each peer's own code which of its shards is the heaviest.
FORECAST = """
import json, os
from pytest_shard.pytest_shard import filter_items_by_shard
from pytest_split.algorithms import Algorithms

def pytest_collection_finish(session):
    count, durations = int(os.environ["SHARDS"]), json.load(open("durations.json"))
    items, heaviest = session.items, {}
    shards = {each.name: [g.selected for g in each.value(count, items, durations)] for each in Algorithms}
    shards["pytest-shard"] = [filter_items_by_shard(items, index, count) for index in range(count)]
    for name, shares in shards.items():
        loads = [sum(durations.get(item.nodeid, 0) for item in share) for share in shares]
        heaviest[name] = loads.index(max(loads))
    json.dump(heaviest, open("heaviest.json", "w"))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Row(NamedTuple):
    what: str
    ours: str
    peers: str
    target: str
    met: bool


def _memory(pid: int) -> float:
    kilobytes = 0
    for each in (pid, *descendants(pid)):
        with contextlib.suppress(OSError, IndexError):
            kilobytes += int(Path(f"/proc/{each}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return kilobytes * 1024 / 1e6


class Bench:
    def __init__(self, folder: Path, packages: Sequence[str], repeats: int) -> None:
        folder.mkdir()
        self.folder = folder
        self.repeats = repeats
        self.python = str(folder / ".venv/bin/python")
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, str(folder / ".venv")], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", self.python, *RUNNERS, *packages]
        subprocess.run([*uv, *install], check=True)
        self.site = next(folder.glob(".venv/lib/*/site-packages"))
        unwanted = ("PYTHON", "PYTEST_", "GITHUB_")
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(unwanted)
        }
        self.environment["OPENBLAS_NUM_THREADS"] = "1"

    def versions(self, *names: str) -> str:
        found = (next(self.site.glob(f"{name}-*.dist-info")) for name in names)
        return ", ".join(each.name.removesuffix(".dist-info").replace("-", " ") for each in found)

    def run(self, command: Sequence[str], **variables: str) -> Cost:
        log, peaks, done = self.folder / "log", [0.0], threading.Event()

        def sample() -> None:
            while not done.wait(0.1):
                peaks.append(_memory(process.pid))

        with log.open("wb") as output:
            started = time.perf_counter()
            environment = self.environment | variables
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=output, stderr=output
            )
            threading.Thread(target=sample, daemon=True).start()
            process.wait()
            seconds = time.perf_counter() - started
            done.set()
        if process.returncode == 1 and b" passed" in log.read_bytes()[-200:]:  # others' suites can be flaky
            print(f"note: some tests failed in `{' '.join(command[1:])}`")
        elif process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{log.read_text(errors='replace')[-3000:]}")
        return Cost(seconds, max(peaks))

    def fastest(self, commands: Mapping[str, Sequence[str]], repeats: int = 0) -> dict[str, Cost]:
        """Interleaved, so that a slow minute costs all of them alike."""
        print(f"  {', '.join(commands)}", file=sys.stderr)
        rounds = [
            {name: self.run(each) for name, each in commands.items()} for _ in range(repeats or self.repeats)
        ]
        return {name: min(each[name] for each in rounds) for name in commands}

    def wheelyard(self, *words: str) -> list[str]:
        return [sys.executable, "-m", "wheelyard", *words]

    def ours(self, out: str, args: Sequence[str], *flags: str) -> list[str]:
        return self.wheelyard(
            "pytest", "--python", self.python, "--out", out, *flags, "--", *WITHOUT_PEERS, *args
        )

    def pytest(self, *args: str) -> list[str]:
        return [str(self.folder / ".venv/bin/pytest"), *args]

    def split(self, index: int, count: int, args: Sequence[str]) -> list[str]:
        return self.pytest("-p", "no:pytest-shard", f"--splits={count}", f"--group={index + 1}", *args)

    def shard(self, index: int, count: int, args: Sequence[str]) -> list[str]:
        return self.pytest("-p", "no:pytest-split", f"--num-shards={count}", f"--shard-id={index}", *args)

    def tests_in(self, out: str) -> dict[str, float]:
        tests = json.loads((self.folder / out / "report.json").read_text())["tests"]
        return {test["nodeid"]: test.get("seconds", 0.0) for test in tests}


def trivial(folder: Path, repeats: int) -> Iterator[Row]:
    bench = Bench(folder, [], repeats)
    (folder / "tests").mkdir()
    for number in range(2000):
        source = "".join(f"def test_{test}():\n    pass\n\n\n" for test in range(50))
        (folder / f"tests/test_{number:04}.py").write_text(source)
    args = ["-q", "tests"]
    shards = {f"{i}/16": bench.ours(f"shards/{i}", args, f"--shard={i}/16") for i in range(1, 17)}
    bench.fastest(shards, repeats=1)  # for the merge, and to compile the bytecode
    merge = bench.fastest({"merge": bench.wheelyard("merge", "shards", "--out", "merged")}, repeats=3)[
        "merge"
    ]
    merged = len(bench.tests_in("merged"))
    commands = {"ours": shards["1/16"], "split": bench.split(0, 16, args), "shard": bench.shard(0, 16, args)}
    ours, split, shard = bench.fastest(commands).values()
    print(f"trivial: {bench.versions('pytest', 'pytest_split', 'pytest_shard')}")
    yield Row(
        "100,000 trivial tests, one shard of 16",
        f"{ours.seconds:.1f} s, {split.seconds / ours.seconds:.1f} times faster",
        f"pytest-split {split.seconds:.1f} s, pytest-shard {shard.seconds:.1f} s",
        "at least 4 times faster",
        split.seconds >= 4 * ours.seconds,
    )
    yield Row(
        "its memory",
        f"{ours.megabytes:.0f} MB, {ours.megabytes / split.megabytes:.2f} of it",
        f"pytest-split {split.megabytes:.0f} MB, pytest-shard {shard.megabytes:.0f} MB",
        "under a third",
        ours.megabytes < split.megabytes / 3,
    )
    met = merge.seconds < 5 and merged == 100_000
    yield Row(f"merging all 16 ({merged:,} results)", f"{merge.seconds:.1f} s", "", "under 5 s", met)


class Sharded(NamedTuple):
    plain: float
    unsharded: float
    longest_test: float
    slowest: dict[str, float]  # by tool

    def overhead(self, suite: str) -> Row:
        ours = f"{self.unsharded:.1f} s, {self.unsharded / self.plain - 1:+.1%}"
        met = self.unsharded <= 1.05 * self.plain
        return Row(f"{suite}, unsharded", ours, f"pytest {self.plain:.1f} s", "at most 5% slower", met)


def _real_suite(bench: Bench, selection: Sequence[str], count: int) -> Sharded:
    args = ["-q", "-p", "no:cacheprovider", f"--rootdir={bench.site}", "--pyargs", *selection]
    bench.run(bench.pytest("--collect-only", *args))  # compiles the bytecode
    plain, unsharded = {}, {}
    for out in (f"serial{turn}" for turn in range(bench.repeats)):
        plain[out], unsharded[out] = (
            bench.run(bench.pytest(*WITHOUT_PEERS, *args)),
            bench.run(bench.ours(out, args)),
        )
    (bench.folder / min(unsharded, key=unsharded.__getitem__)).rename(bench.folder / "serial")
    durations = bench.tests_in("serial")
    (bench.folder / "durations.json").write_text(json.dumps(durations))
    (bench.site / "forecast.py").write_text(FORECAST)
    bench.run(bench.pytest("-p", "forecast", "--collect-only", *args), SHARDS=str(count))
    heaviest = json.loads((bench.folder / "heaviest.json").read_text())
    shards = {
        f"{i}/{count}": bench.ours(
            f"shards/{i}", args, f"--shard={i}/{count}", "--timings=serial/timings.json"
        )
        for i in range(1, count + 1)
    }
    peers = {
        name: bench.split(
            heaviest[name], count, [f"--splitting-algorithm={name}", "--durations-path=durations.json", *args]
        )
        for name in ALGORITHMS
    }
    peers["pytest-shard"] = bench.shard(heaviest["pytest-shard"], count, args)
    costs = bench.fastest(shards | peers)
    bench.run(bench.wheelyard("merge", "shards", "--out", "merged"))
    if len(bench.tests_in("merged")) != len(durations):
        sys.exit("the shards did not run as many tests as the unsharded run")
    slowest = {
        "wheelyard": max(costs[name].seconds for name in shards),
        "pytest-split": min(costs[name].seconds for name in ALGORITHMS),
        "pytest-shard": costs["pytest-shard"].seconds,
    }
    return Sharded(
        min(plain.values()).seconds, min(unsharded.values()).seconds, max(durations.values()), slowest
    )


def networkx(folder: Path, repeats: int) -> Iterator[Row]:
    bench = Bench(folder, ["networkx", "numpy", "scipy"], repeats)
    found = _real_suite(bench, ["networkx", "--ignore-glob=*/test_kcomponents.py"], 16)
    ideal = max(found.plain / 16, found.longest_test)
    shown = {tool: f"{seconds:.1f} s, {seconds / ideal:.2f}" for tool, seconds in found.slowest.items()}
    print(
        f"networkx: {bench.versions('pytest', 'networkx')}; its longest test took {found.longest_test:.1f} s"
    )
    yield Row(
        f"networkx, slowest shard of 16, and over the ideal {ideal:.1f} s",
        shown.pop("wheelyard"),
        "; ".join(f"{tool} {text}" for tool, text in shown.items()),
        "within 1.3",
        found.slowest["wheelyard"] <= 1.3 * ideal,
    )
    yield found.overhead("networkx")


def numpy(folder: Path, repeats: int) -> Iterator[Row]:
    bench = Bench(folder, ["numpy", "hypothesis"], repeats)
    found = _real_suite(bench, ["numpy.lib", "numpy.linalg", "-m", "not slow"], 4)
    ours, split, shard = found.slowest.values()
    print(f"numpy: {bench.versions('pytest', 'numpy')}; its longest test took {found.longest_test:.1f} s")
    yield Row(
        "numpy.lib and numpy.linalg, slowest shard of 4",
        f"{ours:.1f} s, {ours / split:.2f} of pytest-split's",
        f"pytest-split's best {split:.1f} s, pytest-shard {shard:.1f} s",
        "no slower",
        ours <= split,
    )
    yield found.overhead("numpy.lib and numpy.linalg")


WORKLOADS: dict[str, Callable[[Path, int], Iterator[Row]]] = {
    each.__name__: each for each in (trivial, networkx, numpy)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; default: all"
    )
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the fastest of (default: 3)")
    arguments = parser.parse_args()
    if set(arguments.workloads) - set(WORKLOADS) or arguments.repeats < 1:
        parser.error(f"the workloads are {', '.join(WORKLOADS)}, and --repeats is at least 1")
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="wheelyard-sharding-") as scratch:
        for name in dict.fromkeys(arguments.workloads or WORKLOADS):
            print(f"running {name}", file=sys.stderr)
            rows += WORKLOADS[name](Path(scratch, name), arguments.repeats)
    print(f"\n| fastest of {arguments.repeats} | wheelyard | peers | target | met |\n|---|---|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row[:-1])} | {'yes' if row.met else 'NO'} |")


if __name__ == "__main__":
    main()
