"""What the graph engine does to a trace: fusion, folding and reuse; and named inputs of any batch size."""

import gc
import os
import pickle

import numpy as np
import pytest

import felloe
from felloe import Input, errors

STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * 0.5 - b,
    lambda a, b: felloe.tanh(a * b),
    lambda a, b: felloe.where(a > b, a, b),
    lambda a, b: felloe.astype(a > 0, "int32") * 3 // 2,
    lambda a, b: felloe.astype(a, "float32") ** 2 / 9,
    lambda a, b: (abs(a) + 1.0) ** felloe.tanh(b),
    lambda a, b: a - felloe.max(b),
    lambda a, b: felloe.min(a, -1, keepdims=True),
    lambda a, b: a[::-1],
]


def random_program(seed, length):
    def run(*inputs):
        random, values = np.random.default_rng(seed), list(inputs)
        for _ in range(length):
            a, b = random.integers(max(0, len(values) - length // 2), len(values), 2)
            values.append(STEPS[random.integers(len(STEPS))](values[a], values[b]))
        return values[-1], *values[len(inputs) :: 1 + seed % 7]

    return run


def assert_identical(actual, expected):
    for each, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(each.numpy(), wanted.numpy(), strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (70, 90), (2, 3000)], ids=str)
def test_fused_programs_give_the_bits_of_eager_ones(shape):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=size) for size in (shape, shape[::-1], shape[1:], (shape[0], 1))]
    for seed in range(25):
        inputs = [felloe.tensor(array, "float32" if seed % 2 else "float64") for array in arrays]
        inputs[1] = inputs[1].T
        before = [felloe.tensor(x.numpy()) for x in inputs]
        program = random_program(seed, 6 + seed * 8)
        traced = felloe.function(program)
        for _ in range(2):
            assert_identical(traced(*inputs), program(*inputs))
        assert_identical(inputs, before)


def test_a_chain_with_more_live_values_than_there_are_registers():
    def wide(x):
        values = [x]
        for _ in range(300):
            values.append(felloe.sin(values[-1]))
        return (sum(reversed(values)),)

    x = felloe.arange(40_000.0)
    assert_identical(felloe.function(wide)(x), wide(x))


@pytest.mark.skipif("san" in os.environ.get("LD_PRELOAD", ""), reason="sanitizers hold freed memory")
def test_a_fused_chain_needs_no_memory_but_its_result(run_python):
    run_python("""
        import felloe
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        f = felloe.function(lambda x: felloe.relu(felloe.concat([x, x]) * 2 + 1) - 3)
        x = felloe.broadcast_to(felloe.tensor(1.0), 5 << 20)
        start = peak()
        felloe.concat([x, x])
        one_result = peak() - start
        assert f(x)[-1].item() == 0 and peak() - start < 1.5 * one_result
    """)


def test_constants_are_folded_at_the_first_call():
    f, x = felloe.function(lambda x: x + felloe.sum(felloe.exp(felloe.arange(5.0)))), felloe.tensor([0.0])
    for graph in (f.graph(x), felloe.Graph.from_bytes(f.graph(x).to_bytes())):
        gc.collect()
        before = felloe.live_tensor_count()
        assert graph(x).item() == graph(x).item() == pytest.approx(np.exp(np.arange(5)).sum())
        assert felloe.live_tensor_count() == before + 1


def test_memory_that_others_can_write_is_never_folded():
    shared, own = np.ones(2), felloe.ones(2)
    imported = felloe.from_dlpack(shared)
    f = felloe.function(lambda: (felloe.exp(imported * 0) * imported + own * 2, (felloe.ones(2) * 5)[::-1]))
    np.from_dlpack(f()[1])[:] = shared[:] = np.from_dlpack(own)[:] = 10
    assert [result.tolist() for result in f()] == [[30, 30], [5, 5]]


def test_inputs_are_named_after_the_parameters():
    @felloe.function
    def affine(x, layer, scale=1, *rest, shift):
        return (x * layer["w"][0] + rest[0]) * scale + shift

    one = felloe.tensor(1)
    graph = pickle.loads(pickle.dumps(affine.graph(one, {"w": [one]}, 2, one, shift=one)))
    assert graph.input_names == ["x", "layer.w.0", "input_3", "shift"]
    assert graph(3, shift=1, input_3=2, **{"layer.w.0": 5}).item() == 35
    with pytest.raises(TypeError, match=r"remain are \['shift'\], not \['shfit'\]"):
        graph(1, 2, 3, shfit=4)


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


def test_a_saved_graph_takes_any_batch_size(device):
    random = np.random.default_rng(0)
    w = felloe.tensor(random.normal(size=(2, 2)), device=device)
    traced = felloe.function(training_step)
    graph = traced.graph(Input("float64", (None, 3, 2), device), Input("int64", (None,), device), w)
    loaded = felloe.Graph.from_bytes(graph.to_bytes(), device)
    assert [each.shape for each in loaded.inputs] == [(None, 3, 2), (None,), (2, 2)]
    assert loaded.to_bytes() == graph.to_bytes() and traced.trace_count == 0
    for size in (1, 2, 3, 2000, *(range(4, 40) if device.startswith("cpu") else ()), 1):
        images = felloe.tensor(random.normal(size=(size, 3, 2)), device=device)
        labels = felloe.tensor(random.integers(0, 9, size), device=device)
        for each in (graph, loaded):
            for actual, expected in zip(
                each(images, labels, w), training_step(images, labels, w), strict=True
            ):
                np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-9, atol=1e-12)
    with pytest.raises(errors.InvalidArgumentError, match=r"input 1 as int64 \(5,\).*got int64 \(4,\)"):
        loaded(np.ones((5, 3, 2)), np.ones(4, "int64"), w)


def test_a_graph_of_any_batch_size_works_under_tapes_and_in_traces():
    w = felloe.tensor(3.0)
    graph = felloe.function(lambda x: felloe.sum(x * w)).graph(Input("float64", (None,)))
    with felloe.GradientTape() as tape:
        tape.watch(w)
        y = graph(felloe.ones(7))
    assert tape.gradient(y, w).item() == 7
    assert felloe.function(lambda x: graph(x[1:]))(felloe.ones(5)).item() == 12
    assert graph(felloe.ones(0)).item() == 0


def test_a_count_too_large_for_float32_still_follows_the_batch():
    f = felloe.function(lambda x: x[:, 0] / x.size)
    x = felloe.broadcast_to(felloe.tensor(1, "float32"), (777, 200_001))
    assert_identical([f.graph(Input("float32", (None, 200_001)))(x)], [f(x)])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x if len(x) < 500 else -x, "other ops at size 1031 than at size 2"),
        (lambda x: x[: len(x) // 2], "a number of index is 1 at size 2 and 65 at size 131"),
        (lambda x: x * (1 / len(x)), r"a constant, float64 \(\) at size 2, changes"),
        (lambda x: x + np.arange(len(x)), r"a constant, int64 \(2,\)"),
    ],
)
def test_a_function_that_depends_on_the_batch_size_in_other_ways_is_refused(f, message):
    with pytest.raises(errors.InvalidArgumentError, match=f"cannot take any batch size: .*{message}"):
        felloe.function(f).graph(Input("float64", (None,)))


def test_a_batch_size_that_the_ops_refuse_is_named():
    graph = felloe.function(lambda x: x[1]).graph(Input("float64", (None,)))
    with pytest.raises(errors.OutOfRangeError, match="at batch size 1: index: 1 is out of range"):
        graph([1.0])
