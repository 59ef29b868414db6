"""The wait from an edit to a tested wheel: wheelyard beside cibuildwheel, in turn, with images present.

Prints a Markdown table of medians. After an edit, pytest's own time is left out on both sides.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from loop_peer import Peer, stand_in

from wheelyard.base.files import remove_tree
from wheelyard.config.load import load_project
from wheelyard.project.sdists import unpack

CHECKOUT = Path(__file__).resolve().parent.parent.parent
CFTIME = "cftime==1.6.5"
FELLOE_TESTS = "tests/runtime/test_felloe_tape.py"  # a few seconds' worth, on both sides
CUDA = {"FELLOE_BACKEND": "cuda", "CUDAARCHS": "75-real;80-real;90-real;90-virtual"}
_edits = itertools.count(1)


@dataclass(frozen=True)
class Timing:
    whole: float
    pytest: float

    @property
    def wait(self) -> float:
        return self.whole - self.pytest


@dataclass(frozen=True)
class Subject:
    name: str
    folder: Path
    selection: str
    peer: Peer  # with no image yet
    edits: Mapping[str, tuple[str, str]]  # case -> a file, and a line to append with `{}` for a number

    def edit(self, case: str) -> None:
        file, line = self.edits[case]
        with (self.folder / file).open("a") as stream:
            stream.write(f"\n{line.replace('{}', str(next(_edits)))}\n")


def _timed(argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> tuple[float, str]:
    started = time.perf_counter()
    ended = subprocess.run(
        argv, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if ended.returncode:
        sys.exit(f"{ended.stdout[-4000:]}\n{' '.join(argv)} failed")
    return time.perf_counter() - started, ended.stdout


def _pytest_seconds(output: str) -> float:
    return sum(map(float, re.findall(r"\d+ passed.* in ([\d.]+)s", output)))


class Bench:
    def __init__(self, subject: Subject, scratch: Path, repeats: int) -> None:
        self.subject, self.scratch, self.repeats = subject, scratch, repeats
        self.cache, self.out = scratch / "cache", scratch / "out"

    def wheelyard(self, command: str = "run") -> Timing:
        argv = [
            sys.executable,
            "-m",
            "wheelyard",
            command,
            f"--with={self.subject.selection}",
            f"--out={self.out}",
        ]
        env = {**os.environ, "WHEELYARD_ENGINE": "docker", "WHEELYARD_CACHE_DIR": str(self.cache)}
        seconds, output = _timed(argv, self.subject.folder, env)
        print(output.partition("\n\n")[0], file=sys.stderr)
        return Timing(seconds, _pytest_seconds((self.out / "run.log").read_text()))

    def cibuildwheel(self, peer: Peer) -> Timing:
        argv, env = peer.command(self.subject.folder, self.scratch / "wheelhouse")
        seconds, output = _timed(argv, self.subject.folder, env)
        print(f"cibuildwheel: {seconds:.1f} s", file=sys.stderr)
        return Timing(seconds, _pytest_seconds(output))

    def median(self, before: Callable[[], object], measure: Callable[[], Timing], repeats: int) -> Timing:
        timings = []
        for _ in range(repeats):
            before()
            timings.append(measure())
        whole = statistics.median(timing.whole for timing in timings)
        return Timing(whole, whole - statistics.median(timing.wait for timing in timings))

    def row(self, case: str, ours: float, target: str, met: bool, *peers: float | None) -> None:
        cells = [f"{peer:.1f} s ({peer / ours:.1f}x)" if peer else "" for peer in (*peers, None, None)[:2]]
        verdict = "met" if met else "**missed**"
        print(
            f"| {self.subject.name}: {case} | {ours:.2f} s | {' | '.join(cells)} | {target} | {verdict} |",
            flush=True,
        )

    @contextlib.contextmanager
    def peer(self) -> Iterator[Peer]:
        self.wheelyard("image")
        targets = json.loads((self.out / "report.json").read_text())["targets"]
        images = {f"cp{each['python'].replace('.', '')}": each["images"]["toolchain"] for each in targets}
        with stand_in(images) as image:
            yield dataclasses.replace(self.subject.peer, image=image, pythons=tuple(images))

    def empty_caches(self, peer: Peer, factor: float) -> Timing:
        """cibuildwheel keeps nothing between runs, so its time here is its time after any edit too."""
        ours = self.median(lambda: remove_tree(self.cache), self.wheelyard, self.repeats)
        theirs = self.median(lambda: None, lambda: self.cibuildwheel(peer), self.repeats)
        self.row("empty caches", ours.whole, f"{factor}x", theirs.whole >= factor * ours.whole, theirs.whole)
        return theirs

    def nothing_changed(self, case: str, limit: float) -> None:
        time.sleep(2)  # files that are this new are always read again
        self.wheelyard()
        seconds = self.median(lambda: None, self.wheelyard, 9).whole
        self.row(case, seconds, f"under {limit} s", seconds < limit)

    def edits(self, peer: Peer, plain: Timing) -> None:
        wired = dataclasses.replace(peer, ccache=self.scratch / "ccache")
        self.cibuildwheel(wired)
        for case in self.subject.edits:
            edit = lambda case=case: self.subject.edit(case)  # noqa: E731
            ours = self.median(edit, self.wheelyard, max(3, self.repeats)).wait
            if case == "one test file edited":
                self.row(case, ours, "under 2 s", ours < 2, plain.wait)
                continue
            cached = self.median(edit, lambda: self.cibuildwheel(wired), self.repeats).wait
            if "Python" in case:
                self.row(case, ours, "8x", plain.wait >= 8 * ours, plain.wait, cached)
            else:
                self.row(
                    case,
                    ours,
                    "5x and 1.5x",
                    plain.wait >= 5 * ours and cached >= 1.5 * ours,
                    plain.wait,
                    cached,
                )

    def large_tree(self) -> None:
        for number in range(50_000):
            path = self.subject.folder / f"many/{number // 500}/{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(number))
        _commit(self.subject.folder)
        self.nothing_changed("nothing changed, 50,000 files", 1.5)


def _commit(folder: Path) -> None:
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0")
    for arguments in (("init", "-q"), ("add", "--all"), (*identity, "commit", "-qm", "Start")):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


def _felloe(name: str, folder: Path, selection: str, edits: Mapping[str, tuple[str, str]]) -> Subject:
    subprocess.run(["git", "clone", "-q", CHECKOUT, folder], check=True)
    pyproject = folder / "pyproject.toml"
    pyproject.write_text(
        pyproject.read_text().replace('paths = ["tests/runtime"]', f'paths = ["{FELLOE_TESTS}"]')
    )
    requires = load_project(folder).settings().test.requires
    peer = Peer("", (), "runtime", FELLOE_TESTS, requires, CUDA if "cuda" in selection else {})
    return Subject(name, folder, selection, peer, edits)


def _cftime(folder: Path) -> Subject:
    fetch = [sys.executable, "-m", "unearth", "--no-binary", "--download", str(folder.parent), CFTIME]
    subprocess.run(fetch, check=True, stdout=subprocess.DEVNULL)
    with next(folder.parent.glob("cftime-*.tar.gz")).open("rb") as sdist:
        unpack(sdist, folder)
    (folder / "wheelyard.toml").write_text('test.requires = ["pytest-cov"]\n')
    _commit(folder)
    edits = {"one Python file edited": ("src/cftime/_strptime.py", "# {}")}
    return Subject("cftime", folder, "cpu", Peer("", (), ".", "test", ("pytest-cov",), {}), edits)


def _subject(name: str, folder: Path) -> Subject:
    if name == "cftime":
        return _cftime(folder)
    if name == "four-pythons":
        return _felloe("felloe for CUDA on four Pythons", folder, "cuda12,py311,py312,py313,py314", {})
    if name == "cuda":
        kernel = "__global__ void edited{}(int* out) { *out = {}; }"
        files = ("reduce.cu", "map.cu")  # the second slowest to compile, and the slowest
        kernels = {
            f"{file} edited": (f"runtime/src/gpu/{file}", kernel.replace("edited", file[:-3]))
            for file in files
        }
        return _felloe("felloe for CUDA", folder, "cuda12", kernels)
    edits = {
        "one test file edited": (FELLOE_TESTS, "# {}"),
        "one Python file edited": ("runtime/python/felloe/_info.py", "# {}"),
        "one C++ file edited": (
            "runtime/src/core/layout.cc",
            "[[gnu::used, gnu::retain]] static int edited{} = {};",
        ),
    }
    return _felloe("felloe", folder, "cpu", edits)


def main() -> None:
    names = ("felloe", "cftime", "cuda", "four-pythons")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="of the long runs (default: 3)")
    arguments = parser.parse_args()
    if unknown := set(arguments.subjects) - set(names):
        parser.error(f"unknown subjects: {', '.join(sorted(unknown))}")
    print("| case | wheelyard | cibuildwheel | with ccache | target | |\n|---|---|---|---|---|---|")
    for name in arguments.subjects or names:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            bench = Bench(_subject(name, Path(scratch, "project")), Path(scratch), arguments.repeats)
            with bench.peer() as peer:
                plain = bench.empty_caches(peer, 2.5 if name == "four-pythons" else 1)
                if name in ("felloe", "cftime"):
                    bench.nothing_changed("nothing changed", 0.5)
                if bench.subject.edits:
                    bench.edits(peer, plain)
            if name == "cftime":
                bench.large_tree()


if __name__ == "__main__":
    main()
