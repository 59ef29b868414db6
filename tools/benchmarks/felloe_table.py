"""A wide table of ordinary work, felloe beside NumPy on one thread. Prints a Markdown table, worst first.

It is there to find cliffs: no case should take more than twice NumPy's time, and the geometric mean of the
ratios should be under 0.7. Each case's result is checked against NumPy's before it is timed.
"""

import argparse
import operator
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

# The libraries read these when they load.
os.environ.update(FELLOE_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np

import felloe

WORST_RATIO, MEAN_RATIO = 2, 0.7
TURN_SECONDS = 0.01
MILLION = 10**6
random = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    name: str
    # Gets the library, and then the operands as that library's arrays.
    work: Callable[..., Any]
    operands: tuple[Any, ...] = ()


def floats(*shape: int, dtype: str = "float32") -> Any:
    return random.standard_normal(shape).astype(dtype)


def positive(*shape: int, dtype: str = "float32") -> Any:
    return random.uniform(0.1, 3, shape).astype(dtype)


def integers(*shape: int, dtype: str = "int64", below: int = 1000) -> Any:
    return random.integers(1, below, shape).astype(dtype)


def call(name: str, **options: Any) -> Callable[..., Any]:
    return lambda xp, *operands: getattr(xp, name)(*operands, **options)


def apply(function: Callable[..., Any], *more: Any) -> Callable[..., Any]:
    return lambda xp, *operands: function(*operands, *more)


def layout_cases() -> Iterator[Case]:
    for left, right in [
        ((1000,), (1000,)),
        ((20_000,), (20_000,)),
        ((MILLION,), (MILLION,)),
        ((800, 1200), (1200,)),
        ((800, 1200), (800, 1)),
        ((250_000, 4), (4,)),
        ((80_000, 12), (80_000, 1)),
        ((8192, 128), (128,)),
        ((900, 1), (1100,)),
        ((32, 64, 24, 24), (64, 1, 1)),
    ]:
        yield Case(f"{left} + {right}", apply(operator.add), (floats(*left), floats(*right)))
    for side in (1024, 1100):
        pair = (floats(side, side), floats(side, side))
        yield Case(f"x.T + y, side {side}", lambda xp, x, y: x.T + y, pair)
        yield Case(f"x.T * y.T, side {side}", lambda xp, x, y: x.T * y.T, pair)
    pair = (floats(1000, 1000), floats(1000, 1000))
    yield Case("tanh(x.T)", lambda xp, x, y: xp.tanh(x.T), pair)
    yield Case("x[:, ::2] + y[:, 1::2]", lambda xp, x, y: x[:, ::2] + y[:, 1::2], pair)
    yield Case("x[::-1, ::-1] - y", lambda xp, x, y: x[::-1, ::-1] - y, pair)
    yield Case("x[1:-1, 1:-1] + x[2:, 2:]", lambda xp, x, y: x[1:-1, 1:-1] + x[2:, 2:], pair)
    yield Case("x.T.reshape(-1)", lambda xp, x, y: x.T.reshape(-1), pair)
    yield Case(
        "channels last to first",
        lambda xp, x: xp.permute_dims(x, (0, 3, 1, 2)).reshape(-1),
        (floats(16, 140, 140, 3),),
    )
    for axis in (0, 1):
        yield Case(f"concat, axis {axis}", lambda xp, *xs, axis=axis: xp.concat(xs, axis=axis), pair)
    yield Case("stack, axis -1", lambda xp, *xs: xp.stack(xs, axis=-1), pair)


def elementwise_cases() -> Iterator[Case]:
    for dtype in ("float32", "float64"):
        x = positive(MILLION, dtype=dtype)
        for name in ("exp", "log", "tanh", "sqrt", "sin", "floor"):
            yield Case(f"{name}, {dtype}", call(name), (x,))
        for power in (2, 3, 0.5, -1):
            yield Case(f"x ** {power}, {dtype}", apply(operator.pow, power), (x,))
        yield Case(f"x ** y, {dtype}", apply(operator.pow), (x, floats(MILLION, dtype=dtype)))
    for dtype in ("int32", "int64"):
        for name in ("floordiv", "mod", "mul", "and_"):
            yield Case(
                f"{name} 10, {dtype}", apply(getattr(operator, name), 10), (integers(MILLION, dtype=dtype),)
            )
    x, y = floats(MILLION), floats(MILLION)
    for size in (1000, 20_000, MILLION):
        yield Case(f"x * 0.5, size {size}", apply(operator.mul, 0.5), (x[:size],))
    for size in (1000, 20_000):
        yield Case(f"exp, size {size}", call("exp"), (x[:size],))
    for name in ("divide", "less", "minimum"):
        yield Case(name, call(name), (x, y))
    yield Case("where", call("where"), (x > 0, x, y))
    yield Case("mask & mask", apply(operator.and_), (x > 0, y > 0))
    yield Case("float32 * bool", apply(operator.mul), (x, y > 0))
    yield Case("float32 - float64", apply(operator.sub), (x, y.astype("float64")))
    for source, dtype in [(x, "float64"), (x, "int32"), (x > 0, "float32"), (integers(MILLION), "float64")]:
        yield Case(f"{source.dtype} to {dtype}", lambda xp, x, dtype=dtype: x.astype(dtype), (source,))


def softmax(xp: Any, x: Any, axis: int) -> Any:
    if xp is felloe:
        return felloe.softmax(x, axis)
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def reduction_cases() -> Iterator[Case]:
    for shape in [(800, 1200), (80_000, 12), (8192, 128)]:
        x = floats(*shape)
        for axis in (0, 1):
            for name in ("sum", "min", "argmin"):
                yield Case(f"{name} of {shape}, axis {axis}", call(name, axis=axis), (x,))
            yield Case(f"softmax of {shape}, axis {axis}", partial(softmax, axis=axis), (x,))
    for x in (floats(MILLION), integers(MILLION, dtype="int32"), integers(MILLION)):
        for name in ("sum", "max", "argmax"):
            yield Case(f"{name}, {x.dtype}", call(name), (x,))
    last_only = np.arange(MILLION) == MILLION - 1
    for name in ("sum", "any", "argmax"):
        yield Case(f"{name}, bool", call(name), (last_only,))
    yield Case("all, bool", call("all"), (~last_only,))
    yield Case("any, bool, axis 0", call("any", axis=0), (last_only.reshape(1000, 1000),))
    for size in (1000, 20_000):
        yield Case(f"sum, size {size}", call("sum"), (floats(size),))
    yield Case("sum(x.T)", lambda xp, x: xp.sum(x.T), (floats(1024, 1024),))
    yield Case("mean over batch and space", call("mean", axis=(0, 2, 3)), (floats(32, 64, 24, 24),))
    yield Case("var, axis 1", call("var", axis=1), (floats(1000, 1000),))
    yield Case("cumulative_sum", call("cumulative_sum"), (integers(MILLION),))
    yield Case("stable argsort", call("argsort", stable=True), (floats(100_000),))


def indexing_cases() -> Iterator[Case]:
    table, small = floats(60_000, 96), floats(100, 100)
    yield Case("take, scattered", call("take"), (floats(MILLION), integers(MILLION, below=MILLION)))
    yield Case("take, rows", call("take", axis=0), (table, integers(4000, below=60_000)))
    yield Case("take, columns", call("take", axis=1), (table, integers(8, below=96)))
    yield Case(
        "x[:, 16:48][rows]", lambda xp, x, rows: x[:, 16:48][rows], (table, integers(40, below=60_000))
    )
    for key in (7, np.s_[5:20, ::2], np.s_[..., None]):
        yield Case(f"x[{key}]", apply(operator.getitem, key), (small,))
    yield Case("x.T", lambda xp, x: x.T, (small,))
    yield Case("x.reshape", lambda xp, x: x.reshape(20, -1), (small,))
    yield Case("float(x)", apply(float), (floats(),))
    yield Case("arange", lambda xp: xp.arange(MILLION))
    yield Case("ones, large", lambda xp: xp.ones(MILLION))
    yield Case("zeros, small", lambda xp: xp.zeros(8))


def selection_cases() -> Iterator[Case]:
    tall, square, vector = floats(2 * MILLION, 2), floats(1000, 1000), floats(MILLION)
    for count in (8, 100_000):
        points = (tall, integers(count, below=2 * MILLION), integers(count, below=2))
        yield Case(f"x[i, j], {count} points", lambda xp, x, i, j: x[i, j], points)
        yield Case(f"x.T[j, i], {count} points", lambda xp, x, i, j: x.T[j, i], points)
    yield Case(
        "x[i[:, None], j]", lambda xp, x, i, j: x[i[:, None], j], (square, integers(300), integers(300))
    )
    cube = (floats(100, 100, 100), integers(500, below=100), integers(500, below=100))
    yield Case("x[:, i, j]", lambda xp, x, i, j: x[:, i, j], cube)
    for count in (1, 1000):
        pair = (square, integers(1000, count))
        yield Case(f"take_along_axis, {count} of each row", call("take_along_axis", axis=1), pair)
        yield Case(
            f"take_along_axis of x.T, {count} of each row",
            lambda xp, x, i: xp.take_along_axis(x.T, i, axis=1),
            pair,
        )
    yield Case(
        "take_along_axis, small", call("take_along_axis", axis=1), (floats(16, 10), integers(16, 1, below=10))
    )
    for share in (0.01, 0.5, 0.99):
        mask = random.random(MILLION) < share
        yield Case(f"x[mask], {share:.0%} true", apply(operator.getitem), (vector, mask))
        yield Case(f"nonzero, {share:.0%} true", call("nonzero"), (mask,))
    yield Case("x[mask], matrix", apply(operator.getitem), (square, square > 0))
    yield Case("x[mask], rows", apply(operator.getitem), (square, square[0] > 0))
    yield Case("nonzero, matrix", call("nonzero"), (square > 0,))
    for count in (2, 16):
        yield Case(
            f"repeat {count} times", lambda xp, x, count=count: xp.repeat(x, count), (vector[:200_000],)
        )
    yield Case("repeat, rows", lambda xp, x: xp.repeat(x, 3, axis=0), (square,))
    yield Case("repeat by counts", call("repeat"), (vector[:200_000], integers(200_000, below=6)))
    yield Case("tile", lambda xp, x: xp.tile(x, (2, 2)), (square,))
    yield Case("roll", lambda xp, x: xp.roll(x, 7, axis=1), (square,))
    yield Case("tril", call("tril"), (square,))
    for mode in ("constant", "reflect"):
        yield Case(f"pad, {mode}", lambda xp, x, mode=mode: xp.pad(x, 3, mode), (square,))


def sorting_and_other_cases() -> Iterator[Case]:
    vectors = [
        floats(MILLION),
        floats(MILLION, dtype="float64"),
        integers(MILLION, dtype="int32"),
        integers(MILLION, below=2**62),
    ]
    for x in vectors:
        yield Case(f"sort, {x.dtype}", call("sort"), (x,))
    for shape, axis in [((1000,), 0), ((1000, 1000), 1), ((1000, 1000), 0), ((100_000, 10), 1)]:
        yield Case(f"sort of {shape}, axis {axis}", call("sort", axis=axis), (floats(*shape),))
    # Without ties, NumPy's default sort gives the same order as a stable one.
    yield Case("argsort, float64", call("argsort"), (vectors[1],))
    yield Case("argsort, rows", call("argsort"), (floats(1000, 1000, dtype="float64"),))
    table = np.sort(vectors[0])
    for shape in ((), (100,), (100_000,)):
        yield Case(f"searchsorted of {shape}", call("searchsorted"), (table, floats(*shape)))
    yield Case("unique_values, float32", lambda xp, x: xp.sort(xp.unique_values(x)), (vectors[0],))
    yield Case("unique_counts, int32", call("unique_counts"), (vectors[2],))
    yield Case("unique_inverse, int32", call("unique_inverse"), (vectors[2],))
    yield Case("cumulative_prod", call("cumulative_prod"), (1 + vectors[1] / 1e4,))
    yield Case("diff", call("diff"), (vectors[0],))
    yield Case("clip", lambda xp, x: xp.clip(x, -1, 1), (vectors[0],))
    yield Case("count_nonzero", call("count_nonzero"), (vectors[0] > 0,))
    yield Case("isinf", call("isinf"), (vectors[0],))
    yield Case("logaddexp", call("logaddexp"), (vectors[0], floats(MILLION)))
    yield Case("linspace", lambda xp: xp.linspace(0, 1, MILLION))
    yield Case("eye", lambda xp: xp.eye(1000))
    yield Case("vecdot", call("vecdot"), (floats(10_000, 100), floats(10_000, 100)))


def product_cases() -> Iterator[Case]:
    pairs: list[tuple[tuple[int, ...], tuple[int, ...]]] = [((size,),) * 2 for size in (500, MILLION)]
    pairs += [((count, side, side),) * 2 for count, side in [(20_000, 2), (8000, 5), (3000, 10), (400, 24)]]
    pairs += [((20, 50), (50,)), ((900, 1100), (1100,)), ((300, 300),) * 2, ((32, 40, 128), (128, 128))]
    for left, right in pairs:
        yield Case(f"{left} @ {right}", apply(operator.matmul), (floats(*left), floats(*right)))
    yield Case("x.T @ x", lambda xp, x: x.T @ x, (floats(3000, 150),))
    yield Case("matmul, int64", apply(operator.matmul), (integers(100, 100), integers(100, 100)))


def chain(x: Any, y: Any) -> Any:
    """Ten elementwise ops."""
    return ((x - y) * x * 0.25 + y) * (x + 3.0) - y * y + x - 1.0


def regression_step(x: Any, y: Any, w: Any, v: Any) -> Any:
    with felloe.GradientTape() as tape:
        tape.watch([w, v])
        loss = felloe.mean((felloe.tanh(x @ w) @ v - y) ** 2)
    slope_w, slope_v = tape.gradient(loss, [w, v])
    return w - 0.1 * slope_w, v - 0.1 * slope_v


def regression_step_by_hand(x: Any, y: Any, w: Any, v: Any) -> Any:
    hidden = np.tanh(x @ w)
    error = (hidden @ v - y) * (2 / y.size)
    return w - 0.1 * (x.T @ (error @ v.T * (1 - hidden**2))), v - 0.1 * (hidden.T @ error)


def program_cases() -> Iterator[Case]:
    def either(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
        return lambda xp, *operands: (ours if xp is felloe else theirs)(*operands)

    for how, wrap in (("eager", lambda f: f), ("traced", felloe.function)):
        for size in (100, 20_000, MILLION, 6 * MILLION):
            yield Case(
                f"ten ops, {how}, size {size}", either(wrap(chain), chain), (floats(size), floats(size))
            )
        for batch, width in ((16, 48), (256, 384)):
            shapes = [(batch, width), (batch, 8), (width, width), (width, 8)]
            operands = tuple(floats(*shape) / 8 for shape in shapes)
            step = either(wrap(regression_step), regression_step_by_hand)
            yield Case(f"training step, {how}, {batch} x {width}", step, operands)


def best_times(works: list[Callable[[], object]], rounds: int) -> list[float]:
    """The least CPU time for a call of each, over turns that alternate."""

    def turn(work: Callable[[], object], calls: int) -> float:
        start = time.thread_time()
        for _ in range(calls):
            work()
        return (time.thread_time() - start) / calls

    counts = [int(TURN_SECONDS / (min(turn(work, 1), turn(work, 1)) + 1e-7)) + 1 for work in works]
    turns = [[turn(work, calls) for work, calls in zip(works, counts, strict=True)] for _ in range(rounds)]
    return [min(times) for times in zip(*turns, strict=True)]


def measure(case: Case, rounds: int) -> list[float]:
    ours = partial(case.work, felloe, *map(felloe.tensor, case.operands))
    theirs = partial(case.work, np, *case.operands)
    results = [result if isinstance(result, tuple) else (result,) for result in (ours(), theirs())]
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-3, atol=1e-2, err_msg=case.name)
    return best_times([ours, theirs], rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="measure only the cases whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each library (default: %(default)s)")
    options = parser.parse_args()
    rows = []
    for cases in (
        layout_cases,
        elementwise_cases,
        reduction_cases,
        indexing_cases,
        selection_cases,
        sorting_and_other_cases,
        product_cases,
        program_cases,
    ):
        for case in cases():
            if not options.words or any(word in case.name for word in options.words):
                ours, theirs = measure(case, options.rounds)
                rows.append((ours / theirs, case.name, ours, theirs))
    if not rows:
        parser.error("no case has such a name")
    print("| work | felloe | NumPy | felloe's time over NumPy's |\n|---|---|---|---|")
    for ratio, name, ours, theirs in sorted(rows, reverse=True):
        print(f"| {name} | {ours * 1e6:,.1f} us | {theirs * 1e6:,.1f} us | {ratio:.2f} |")
    ratios = [row[0] for row in rows]
    mean, slow = statistics.geometric_mean(ratios), sum(ratio > WORST_RATIO for ratio in ratios)
    print(f"\n- {len(rows)} cases; {slow} take over {WORST_RATIO} times NumPy's time, and the target is none")
    print(f"- geometric mean {mean:.2f}, and the target is under {MEAN_RATIO}")
    print(f"- median {statistics.median(ratios):.2f}")
    print(f"- NumPy {np.__version__}; loops: {felloe.build_info()['cpu_instruction_set']}")


if __name__ == "__main__":
    main()
