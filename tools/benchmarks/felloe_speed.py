"""felloe beside NumPy and CPU PyTorch, or with --gpu beside CuPy. Prints a Markdown table.

Run it with a Python in which the repaired wheel and the peers are installed. Each thread count gets a new
process, in which the libraries take turns. A pause between turns lets the last one's spinning threads sleep.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Work = Callable[[], object]
THREAD_VARIABLES = ("FELLOE_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# These hold OpenBLAS to slower kernels than it would choose, and make every import compile its source.
DROPPED_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
TURN_SECONDS = 0.06
PAUSE_SECONDS = 0.15
MAX_ULP = 4


@dataclass(frozen=True)
class Case:
    name: str
    work: dict[str, Work]
    # felloe's speed over that of the best of `peers` must reach `target`.
    peers: tuple[str, ...]
    target: float | None


def chain(tanh: Callable[[Any], Any], x: Any, w: Any, b: Any) -> Any:
    """100 ops: 33 rounds of multiply, add and tanh, and one more multiply."""
    for _ in range(33):
        x = tanh(x * w + b)
    return x * w


def tiny_cases(fl: Any, np: Any, torch: Any) -> list[Case]:
    arrays = [np.linspace(start, 1, 4, dtype=np.float32) for start in (0.1, 0.9, -0.2)]
    ours = [fl.tensor(array) for array in arrays]
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    ones = torch.ones(4)

    def eager(x: Any, w: Any, b: Any) -> Any:
        with fl.GradientTape() as tape:
            tape.watch([x, w, b])
            y = chain(fl.tanh, x, w, b)
        return tape.gradient(y, [x, w, b])

    def in_torch() -> Any:
        return torch.autograd.grad(chain(torch.tanh, *theirs), theirs, ones)

    traced = fl.function(eager)
    for gradients in (eager(*ours), traced(*ours)):
        for actual, expected in zip(gradients, in_torch(), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-3, atol=1e-6)

    def add(a: Any, b: Any) -> Work:
        return lambda: a + b

    adds = {"felloe": add(*ours[:2]), "numpy": add(*arrays[:2]), "torch": add(*map(torch.tensor, arrays[:2]))}
    return [
        Case("add two 4-element float32", adds, ("numpy",), 1.5),
        Case(
            "100 tiny ops, forward and backward",
            {"felloe": lambda: eager(*ours), "torch": in_torch},
            ("torch",),
            5,
        ),
        Case("the same, traced", {"felloe": lambda: traced(*ours), "torch": in_torch}, ("torch",), 15),
    ]


def bulk_work(library: Any, convert: Callable[[Any], Any], size: int, side: int) -> dict[str, Work]:
    random = importlib.import_module("numpy").random.default_rng(0)
    x, y = (convert(random.standard_normal(size, dtype="float32")) for _ in range(2))
    a, b = (convert(random.standard_normal((side, side), dtype="float32")) for _ in range(2))
    return {
        f"add of {size:,} float32": lambda: x + y,
        f"exp of {size:,} float32": lambda: library.exp(x),
        f"tanh of {size:,} float32": lambda: library.tanh(x),
        f"sum of {size:,} float32": lambda: library.sum(x),
        f"{side} x {side} float32 matmul": lambda: a @ b,
    }


def cpu_cases() -> list[Case]:
    fl, np, torch = map(importlib.import_module, ("felloe", "numpy", "torch"))
    libraries = {"felloe": (fl, fl.tensor), "numpy": (np, np.array), "torch": (torch, torch.tensor)}
    bulk = {name: bulk_work(*library, size=10**6, side=512) for name, library in libraries.items()}
    cases = tiny_cases(fl, np, torch)
    for name, work in bulk["felloe"].items():
        np.testing.assert_allclose(np.asarray(work()), bulk["numpy"][name](), rtol=1e-4, atol=1e-3)
        peers = ("numpy",) if "matmul" in name else ("numpy", "torch")
        cases.append(Case(name, {library: works[name] for library, works in bulk.items()}, peers, 0.9))
    return cases


def thin_work(library: Any, convert: Callable[[Any], Any], size: int) -> dict[str, Work]:
    """Shapes with little output, which fill a GPU only if their inputs are split among its blocks."""
    random = importlib.import_module("numpy").random.default_rng(0)
    line = convert(random.uniform(-1, 1, size).astype("float32"))
    rows, small = line.reshape(-1, 64), line[:1024]

    def softmax() -> Any:
        if hasattr(library, "softmax"):
            return library.softmax(line[None])
        powers = library.exp(line[None] - line.max())
        return powers / powers.sum()

    return {
        f"dot product of {size:,} float32": lambda: line @ line,
        f"weight gradient, (64, {len(rows):,}) @ ({len(rows):,}, 16)": lambda: rows.T @ rows[:, :16],
        f"softmax of one row of {size:,}": softmax,
        "x * 2 + 1 of 1,024 float32": lambda: small * 2 + 1,
    }


def gpu_cases() -> list[Case]:
    fl, np, cupy = map(importlib.import_module, ("felloe", "numpy", "cupy"))
    ours, theirs = (
        bulk_work(library, convert, size=1 << 26, side=4096) | thin_work(library, convert, size=1 << 24)
        for library, convert in ((fl, lambda array: fl.tensor(array, device="gpu:0")), (cupy, cupy.asarray))
    )

    def waiting(work: Work, wait: Callable[[Any], object]) -> Work:
        return lambda: wait(work())

    cases = []
    for name in ours:
        np.testing.assert_allclose(
            np.asarray(ours[name]()), cupy.asnumpy(theirs[name]()), rtol=1e-3, atol=0.1
        )
        work = {
            "felloe": waiting(ours[name], lambda result: result.wait()),
            "cupy": waiting(theirs[name], lambda _: cupy.cuda.Device().synchronize()),
        }
        cases.append(Case(name, work, ("cupy",), None))
    return cases


def measure(case: Case, rounds: int) -> dict[str, Any]:
    timers = {library: timeit.Timer(work) for library, work in case.work.items()}
    calls = {
        library: max(3, int(TURN_SECONDS / min(timer.repeat(5, 1)))) for library, timer in timers.items()
    }
    samples: dict[str, list[float]] = {library: [] for library in timers}
    for _ in range(rounds):
        for library, timer in timers.items():
            time.sleep(PAUSE_SECONDS)
            timer.timeit(calls[library] // 4 + 1)
            samples[library].append(timer.timeit(calls[library]) / calls[library])
    seconds = {library: statistics.median(times) for library, times in samples.items()}
    return {"name": case.name, "seconds": seconds, "peers": case.peers, "target": case.target}


def measure_imports(rounds: int, environment: dict[str, str]) -> dict[str, Any]:
    script = (
        "import sys, time; start = time.perf_counter(); import {0}; print(time.perf_counter() - start); "
        "assert '{0}' == 'numpy' or 'numpy' not in sys.modules"
    )
    samples: dict[str, list[float]] = {"felloe": [], "numpy": []}
    for _ in range(rounds):
        for library, times in samples.items():
            times.append(
                float(
                    subprocess.check_output([sys.executable, "-c", script.format(library)], env=environment)
                )
            )
    seconds = {library: statistics.median(times) for library, times in samples.items()}
    return {"name": "import", "seconds": seconds, "peers": ["numpy"], "target": 3}


def worst_ulp(name: str) -> float:
    """Against float64, over every 257th finite float32."""
    fl, np = map(importlib.import_module, ("felloe", "numpy"))
    x = np.arange(0, 1 << 32, 257, dtype=np.uint64).astype(np.uint32).view(np.float32)
    x = x[np.isfinite(x)]
    with np.errstate(over="ignore", invalid="ignore"):
        exact = getattr(np, name)(x.astype(np.float64))
        rounded, actual = exact.astype(np.float32), getattr(fl, name)(fl.tensor(x)).numpy()
        error = np.abs(actual - exact) / np.spacing(np.abs(rounded))
    return float(np.max(np.where(np.isinf(rounded), np.where(actual == rounded, 0, np.inf), error)))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1e9, "ns") if seconds < 1e-5 else (1e6, "us") if seconds < 1e-2 else (1e3, "ms")
    return f"{seconds * scale:,.0f} {unit}"


def print_table(rows: list[tuple[str, dict[str, Any]]], libraries: tuple[str, ...]) -> None:
    print(f"| work | threads | {' | '.join(libraries)} | felloe's speed | target | met |")
    print("|---" * (len(libraries) + 5) + "|")
    for threads, row in rows:
        seconds, target = row["seconds"], row["target"]
        peer = min(row["peers"], key=seconds.get)
        ratio = seconds[peer] / seconds["felloe"]
        verdict = ["", ""] if target is None else [f"{target} x", "yes" if ratio >= target else "NO"]
        times = [duration(seconds.get(library)) for library in libraries]
        print(f"| {' | '.join([row['name'], threads, *times, f'{ratio:.2f} x {peer}', *verdict])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="measure gpu:0 beside CuPy")
    parser.add_argument(
        "--rounds", type=int, default=11, help="turns for each library (default: %(default)s)"
    )
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps([measure(case, options.rounds) for case in cpu_cases()]))
        return
    felloe = importlib.import_module("felloe")
    if options.gpu:
        if reason := felloe.no_gpu_reason():
            sys.exit(f"There is no GPU to measure: {reason}")
        print_table([("", measure(case, options.rounds)) for case in gpu_cases()], ("felloe", "cupy"))
        return

    environment = {name: value for name, value in os.environ.items() if name not in DROPPED_VARIABLES}
    rows = []
    for threads in map(str, sorted({1, felloe.thread_count()})):
        command = [sys.executable, __file__, "--worker", f"--rounds={options.rounds}"]
        output = subprocess.check_output(command, env=environment | dict.fromkeys(THREAD_VARIABLES, threads))
        rows += [(threads, row) for row in json.loads(output)]
    rows.append(("", measure_imports(options.rounds, environment)))
    print_table(rows, ("felloe", "numpy", "torch"))
    print()
    for name in ("exp", "tanh"):
        worst = worst_ulp(name)
        print(
            f"- {name}: at most {worst:.2f} ulp; target {MAX_ULP}; met: {'yes' if worst <= MAX_ULP else 'NO'}"
        )
    versions = ", ".join(
        f"{name} {importlib.import_module(name).__version__}" for name in ("felloe", "numpy", "torch")
    )
    loops = felloe.build_info()["cpu_instruction_set"]
    print(f"- Medians of {options.rounds} turns; {versions}; loops: {loops}")


if __name__ == "__main__":
    main()
