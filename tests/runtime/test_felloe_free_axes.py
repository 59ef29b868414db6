"""Graphs with free axes must equal eager code at sizes that the trace never saw, or refuse them."""

import builtins
import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest
from einops.array_api import rearrange

import felloe
from felloe import Axis, Input, errors

VECTOR = Input("float64", (None,))


def reloaded(graph, device="cpu"):
    return felloe.Graph.from_bytes(graph.to_bytes(), device)


def assert_close(actual, expected):
    for each, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(each.numpy(), wanted.numpy(), rtol=1e-9, atol=1e-11, strict=True)


TABLE = felloe.tensor(np.linspace(-1, 1, 60))
SQUARE = felloe.tensor(np.cos(np.arange(3600.0)).reshape(60, 60))
DOUBLED = felloe.custom_gradient(lambda x: (x * 1, lambda g: 2 * g / (x.shape[0] + 1)))
CENTRED = felloe.function(lambda x: x - felloe.sum(x) / (x.size + 1)).graph(Input("float64", ("p", "q")))

# Each maps two matrices to a matrix, and branches on no size.
STEPS = [
    lambda a, b: felloe.tanh(a) * felloe.sum(b),
    lambda a, b: a + b,
    lambda a, b: a @ a.T,
    lambda a, b: a.T,
    lambda a, b: a[1:, ::-1],
    lambda a, b: a[:5, -3:],
    lambda a, b: a[::2, b.shape[0] - 4 :: -3],
    lambda a, b: a[: len(b) // 2 + 1, -b.shape[1] :],
    lambda a, b: a[None, len(a) - 1],
    lambda a, b: felloe.concat([a, a[:2] * 2]),
    lambda a, b: felloe.roll(a, (3, -len(b)), axis=(0, 1)),
    lambda a, b: a.reshape(1, -1)[:, :50],
    lambda a, b: a.reshape(a.shape[::-1]),
    lambda a, b: a - felloe.mean(a, axis=0),
    lambda a, b: felloe.var(a[:9], axis=0, keepdims=True) + a,
    lambda a, b: felloe.max(a, axis=1, keepdims=True) * a,
    lambda a, b: a * (1 / (len(b) + 1)) + (b.size + 1) ** -0.5,
    lambda a, b: a + TABLE[: a.shape[1]],
    lambda a, b: a @ SQUARE[: a.shape[1], :9],
    lambda a, b: a * felloe.arange(len(a))[:, None] + felloe.ones_like(a),
    lambda a, b: felloe.tril(a, k=1) + felloe.eye(*a.shape),
    lambda a, b: felloe.softmax(a, axis=0) + felloe.layer_norm(a),
    lambda a, b: felloe.cumulative_sum(felloe.sort(a * 1.1, axis=0), axis=1, include_initial=True),
    lambda a, b: felloe.cumulative_prod(felloe.cos(a), axis=0),
    lambda a, b: felloe.pad(a, ((1, 0), (0, len(b) % 3))),
    lambda a, b: felloe.pad(a, 2, "reflect"),
    lambda a, b: felloe.tile(a[:4], (2, 1)),
    lambda a, b: felloe.repeat(a[:, :3], 2, axis=1),
    lambda a, b: felloe.take_along_axis(a, felloe.argsort(a, descending=True)),
    lambda a, b: felloe.scatter(a, [0, -1], felloe.sum(b)) + felloe.scatter_add(a, [0, 0], 1.5, axis=1),
    lambda a, b: felloe.diff(a, axis=0, prepend=a[:1]),
    lambda a, b: felloe.while_loop(
        lambda i, y: i < len(b) % 3, lambda i, y: (i + 1, y[::-1] * a / len(a)), (0, a)
    )[1],
    lambda a, b: a * felloe.sum(felloe.arange(len(a), 2, -3)) + felloe.sum(felloe.arange(0.5, len(b), 1.5)),
    lambda a, b: DOUBLED(a),
    lambda a, b: CENTRED(a),
]


def random_program(seed):
    random = np.random.default_rng(seed)
    plan = [(random.integers(len(STEPS)), *random.integers(-2, 0, 2)) for _ in range(2 + seed % 6)]

    def run(x, y):
        with felloe.GradientTape() as tape:
            tape.watch([x, y])
            values = [y, x]
            for step, a, b in plan:
                values.append(STEPS[step](values[a], values[b]))
            loss = felloe.sum(felloe.sin(values[-1])) + felloe.sum(x * y)
        return values[-1], felloe.tensor(values[-1].shape), *tape.gradient(loss, [x, y])

    return run


@pytest.mark.parametrize("first_seed", range(4))
def test_random_programs_equal_eager_code_at_other_sizes(first_seed):
    random, compared = np.random.default_rng(first_seed), 0
    for seed in range(first_seed, 240, 4):
        program = random_program(seed)
        try:
            graph = felloe.function(program).graph(
                Input("float64", ("rows", "columns")), Input("float64", (1, "columns"))
            )
        except errors.InvalidArgumentError:
            with pytest.raises((ValueError, IndexError)):
                program(felloe.ones((7, 9)), felloe.ones((1, 9)))
            continue
        graph = reloaded(graph)
        for rows, columns in [(1, 1), (1, 4), (2, 1), (0, 3), (3, 3), (23, 12), (5, 61)]:
            x, y = (felloe.tensor(random.normal(size=(count, columns))) for count in (rows, 1))
            try:
                expected = program(x, y)
            except (ValueError, IndexError, ZeroDivisionError):
                with pytest.raises(felloe.FelloeError):
                    graph(x, y)
                continue
            assert_close(graph(x, y), expected)
            compared += 1
    assert compared > 250


def training_step(images, labels, w):
    with felloe.GradientTape() as tape:
        tape.watch([w, images])
        hidden = felloe.tanh(images @ w).reshape(len(images), -1)[:, 1:]
        weights = felloe.arange(len(images), device=images.device) + felloe.ones(
            len(labels), device=images.device
        )
        rolled = felloe.while_loop(lambda i, h: i < 2, lambda i, h: (i + 1, h * h[::-1]), (0, hidden))[1]
        loss = felloe.mean(rolled) + felloe.sum(hidden[:, -1] * labels * weights) / len(images)
    return loss, *tape.gradient(loss, [w, images])


def test_a_saved_training_step_takes_any_batch_size(device):
    random = np.random.default_rng(0)
    w = felloe.tensor(random.normal(size=(2, 2)), device=device)
    graph = felloe.function(training_step).graph(
        Input("float64", (None, 3, 2), device), Input("int64", (None,), device), w
    )
    loaded = reloaded(graph, device)
    of_format_2 = (Path(__file__).parent / "data/format2_training_step.graph").read_bytes()
    old = felloe.Graph.from_bytes(of_format_2, device)
    assert [each.shape for each in loaded.inputs] == [(None, 3, 2), (None,), (2, 2)]
    assert loaded.to_bytes() == graph.to_bytes() and old.inputs == loaded.inputs
    for size in (1, 2, 3, 2000, *(range(4, 40) if device.startswith("cpu") else ()), 1):
        images = felloe.tensor(random.normal(size=(size, 3, 2)), device=device)
        labels = felloe.tensor(random.integers(0, 9, size), device=device)
        for each in (graph, loaded, old, reloaded(old, device)):
            assert_close(each(images, labels, w), training_step(images, labels, w))
    with pytest.raises(errors.InvalidArgumentError, match=r"input 1 as int64 \(5,\).*got int64 \(4,\)"):
        loaded(np.ones((5, 3, 2)), np.ones(4, "int64"), w)


def test_nested_tapes_and_a_tape_in_a_loop():
    def curvature(x):
        with felloe.GradientTape() as outer:
            outer.watch(x)
            with felloe.GradientTape() as inner:
                inner.watch(x)
                y = felloe.mean(x**3) * x
            slope = inner.gradient(y, x, felloe.arange(len(x)) * 1.0)
        return outer.gradient(slope, x)

    def descend(x):
        return (felloe.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x - curvature(x) / 9), (0, x))[1],)

    graph = reloaded(felloe.function(descend).graph(VECTOR))
    for size in (1, 2, 30):
        x = felloe.linspace(0.5, 1, size)
        assert_close([graph(x)], descend(x))


def test_a_graph_works_under_tapes_and_in_traces():
    w = felloe.tensor(3.0)
    graph = felloe.function(lambda x: felloe.sum(x * w)).graph(VECTOR)
    with felloe.GradientTape() as tape:
        tape.watch(w)
        y = graph(felloe.ones(7))
    assert tape.gradient(y, w).item() == 7
    assert felloe.function(lambda x: graph(x[1:]))(felloe.ones(5)).item() == 12
    assert graph(felloe.ones(0)).item() == 0


def test_a_graph_passes_its_conditions_to_a_trace_that_calls_it():
    fixed = felloe.function(felloe.mean).graph(felloe.ones(3))
    assert felloe.function(lambda x: fixed(x[:3])).graph(VECTOR).conditions == ["min(batch_size, 3) == 3"]
    limited = felloe.function(lambda x: x + TABLE[: len(x)]).graph(Input("float64", ("n",)))
    outer = felloe.function(lambda x: limited(felloe.concat([x, x]))).graph(Input("float64", ("m",)))
    assert outer(felloe.ones(30)).shape == (60,)
    with pytest.raises(errors.InvalidArgumentError, match=r"valid only if m \+ m <= 60"):
        outer(felloe.ones(31))


@pytest.mark.parametrize(
    ("f", "condition", "valid", "invalid"),
    [
        (lambda x: x if len(x) < 500 else -x, "n < 500", 499, 500),
        (lambda x: x / min(len(x), 2048), "n <= 2048", 2048, 4000),
        (lambda x: x * 2 if x.size % 2 else x, "n % 2 != 0", 101, 100),
        (lambda x: x if x.shape == (1,) else -x, "n != 1", 2, 1),
        (lambda x: x + TABLE[: len(x)], "n <= 60", 60, 61),
        (lambda x: x[1], "n > 1", 2, 1),
        (lambda x: x.reshape(-1, 4), "n % 4 == 0", 12, 13),
    ],
)
def test_a_call_outside_the_conditions_is_refused(f, condition, valid, invalid):
    graph = reloaded(felloe.function(f).graph(Input("float64", ("n",))))
    assert graph.conditions == [condition]
    assert_close([graph(felloe.arange(float(valid)))], [f(felloe.arange(float(valid)))])
    with pytest.raises(
        errors.InvalidArgumentError, match=f"n = {invalid}: the graph is valid only if {condition}"
    ):
        graph(felloe.ones(invalid))


def test_a_caught_error_does_not_choose_a_branch_for_all_sizes():
    def pairs(x):
        try:
            return x.reshape(-1, 2)
        except ValueError:
            return x

    assert felloe.function(pairs).graph(Input("float64", ("n",))).conditions == ["n % 2 == 0"]
    with pytest.raises(errors.InvalidArgumentError, match="went on after an error"):
        felloe.function(pairs).graph(Input("float64", (Axis("n", 3),)))


def test_the_example_size_chooses_the_branch():
    f = felloe.function(lambda x: x if len(x) < 500 else -x)
    graph = f.graph(Input("float64", (Axis("n", 600),)))
    assert graph.conditions == ["n >= 500"] and graph(felloe.ones(500))[0].item() == -1


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sum(row for row in x),
        lambda x: x[: int(len(x) / 2)],
        lambda x: x / math.sqrt(len(x)),
        lambda x: x + np.arange(len(x)),
        lambda x: x * np.prod(x.shape),
        lambda x: x * len([0] * len(x)),
    ],
)
def test_turning_a_free_length_into_a_number_is_refused(f):
    with pytest.raises(errors.InvalidArgumentError, match="depends on a free axis"):
        felloe.function(f).graph(VECTOR)
    assert isinstance(builtins.len, type(abs))


ARITHMETIC = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a // (abs(b) + 1),
    lambda a, b: a // -3,
    lambda a, b: a % (abs(b) + 2),
    lambda a, b: a % -4,
    lambda a, b: (a * 6) // 3 - 2 * b,
    lambda a, b: math.ceil(a / 4) + math.floor(b * 0.3),
    lambda a, b: (a % 5) ** 2 - 7,
    lambda a, b: min(a, b),
    lambda a, b: a if b >= 0 and isinstance(b, int) else 3,
]


def test_random_arithmetic_on_lengths_equals_pythons():
    random, compared = np.random.default_rng(0), 0
    for _ in range(150):
        plan = random.integers(0, 1000, (6, 3)).tolist()

        def f(x, plan=plan):
            values = [*x.shape, 2]
            for step, a, b in plan:
                values.append(
                    ARITHMETIC[step % len(ARITHMETIC)](values[a % len(values)], values[b % len(values)])
                )
            return felloe.tensor(values)

        graph = reloaded(felloe.function(f).graph(Input("bool", (None, None))))
        for shape in random.integers(0, 14, (4, 2)).tolist():
            x = felloe.zeros(shape, "bool")
            try:
                actual = graph(x)
            except errors.InvalidArgumentError as error:
                assert str(error).partition("valid only if ")[2] in graph.conditions
                continue
            assert actual.tolist() == f(x).tolist()
            compared += 1
    assert compared > 400


def test_lengths_that_do_not_vary_stay_plain_integers():
    def heads(x):
        split = x.reshape(*x.shape[:2], 3, -1)
        return split / math.sqrt(split.shape[-1])

    graph = felloe.function(heads).graph(Input("float32", ("batch", "length", 12)))
    assert graph.inputs[0].shape == ("batch", "length", 12)
    assert graph(felloe.ones((2, 5, 12), "float32"))[1, 4, 2].tolist() == [0.5] * 4


def test_einops_keeps_lengths_symbolic_and_other_lookups_by_length_are_refused():
    split = felloe.function(lambda x: rearrange(x, "b t (h d) -> (b h) t d", h=2))
    x = felloe.arange(90.0).reshape(3, 5, 6)
    assert split.graph(Input("float64", ("b", "t", 6)))(x).tolist() == split(x).tolist()
    with pytest.raises(TypeError, match="cannot be a key"):
        felloe.function(lambda x: x * {3: 2}.get(len(x), 1)).graph(VECTOR)


def test_a_count_too_large_for_float32_still_follows_the_batch():
    f = felloe.function(lambda x: x[:, 0] / x.size)
    x = felloe.broadcast_to(felloe.tensor(1, "float32"), (777, 200_001))
    assert f.graph(Input("float32", (None, 200_001)))(x).tolist() == f(x).tolist()


def test_an_input_may_stand_inside_a_dataclass():
    @dataclasses.dataclass
    class Batch:
        x: object

    graph = felloe.function(lambda batch: batch.x * 2).graph(Batch(VECTOR))
    assert graph.input_names == ["batch.x"] and graph(felloe.ones(2)).tolist() == [2, 2]
    with pytest.raises(TypeError, match="an Input cannot be inside a Plain"):
        plain = type("Plain", (), {})()
        plain.x = VECTOR
        felloe.function(lambda batch: batch.x * 2).graph(plain)


def test_a_tape_from_outside_the_trace_is_refused():
    w, tape = felloe.tensor(2.0), felloe.GradientTape(persistent=True)
    tape.watch(w)

    def slope(x):
        with tape:
            y = felloe.mean(x * w)
        return tape.gradient(y, w)

    with pytest.raises(errors.InvalidArgumentError, match="create the tape there"):
        felloe.function(slope).graph(VECTOR)
