"""What the graph engine does to a trace, and the names of a graph's inputs and outputs."""

import collections
import gc
import os
import pickle

import numpy as np
import pytest

import felloe
from felloe import Input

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
    for graph, kept in ((f.graph(x), 1), (felloe.Graph.from_bytes(f.graph(x).to_bytes()), 0)):
        gc.collect()
        before = felloe.live_tensor_count()
        assert graph(x).item() == graph(x).item() == pytest.approx(np.exp(np.arange(5)).sum())
        assert felloe.live_tensor_count() == before + kept  # The second graph shares the first one's.


def test_memory_that_others_can_write_is_never_folded():
    shared, own = np.ones(2), felloe.ones(2)
    imported = felloe.from_dlpack(shared)
    f = felloe.function(lambda: (felloe.exp(imported * 0) * imported + own * 2, (felloe.ones(2) * 5)[::-1]))
    for constant in (f()[1], own):
        with pytest.raises(ValueError, match="read-only"):
            np.from_dlpack(constant)[:] = 10
    shared[:] = 10
    assert [result.tolist() for result in f()] == [[12, 12], [5, 5]]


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


def test_outputs_are_named_after_keys_and_fields():
    Pair = collections.namedtuple("Pair", "low high")
    x = felloe.tensor(2)
    graph = felloe.function(lambda x: {"sum": x + x, "note": None, "range": Pair(-x, [x * 5])}).graph(x)
    loaded = felloe.Graph.from_bytes(graph.to_bytes())
    assert {name: y.item() for name, y in loaded.run(x=3).items()} == {
        "sum": 6,
        "range.low": -3,
        "range.high.0": 15,
    }
    assert felloe.function(lambda x: (x, -x)).graph(x).output_names == ["output_0", "output_1"]


def test_an_array_that_is_used_many_times_is_saved_once():
    w = np.random.default_rng(0).normal(size=(40, 40)) / 6

    def repeat(x):
        for _ in range(10):
            x = x @ w @ w.T
        return x

    x = felloe.ones((1, 40))
    content = felloe.function(repeat).graph(x).to_bytes()
    assert len(content) < 3 * w.nbytes
    np.testing.assert_allclose(felloe.Graph.from_bytes(content)(x).numpy(), repeat(x).numpy())


def test_the_plans_for_different_sizes_share_folded_and_packed_weights():
    w = felloe.ones((32, 32))
    traced = felloe.function(lambda x: x @ (w * 0.5) + felloe.exp(w)[0] * x).graph(
        Input("float64", (None, 32))
    )
    for graph in (traced, felloe.Graph.from_bytes(traced.to_bytes())):
        graph(felloe.ones((1, 32)))
        gc.collect()
        before = felloe.live_tensor_count()
        for rows in range(2, 30):
            assert graph(felloe.ones((rows, 32)))[-1, -1].item() == pytest.approx(16 + np.e)
        assert felloe.live_tensor_count() == before


PATTERN_CHECK = """
    import numpy as np, felloe

    random = np.random.default_rng(0)

    def check(f, *inputs):
        expected, traced = f(*inputs).numpy(), felloe.function(f)
        tolerance = 200 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(traced(*inputs).numpy(), expected, rtol=tolerance, atol=tolerance)

    def normal(*shape, dtype="float32"):
        return felloe.tensor(random.normal(size=shape), dtype)

    felloe.set_thread_count(3)
    for case in range(40):
        m, k, n = map(random.choice, ([1, 5, 6, 13, 150], [1, 7, 385, 800], [8, 17, 64, 130]))
        dtype = ("float32", "float64")[case % 2]
        w = (normal(n, k, dtype=dtype).T if case % 3 else normal(k, n, dtype=dtype)) / float(k) ** 0.5
        bias = normal(n, dtype=dtype)[::-1]
        activation = (felloe.gelu, felloe.relu, felloe.tanh, abs)[case % 4]
        x = [normal(2, m, k), normal(k, m).T, normal(m, k + 3)[::-1, 3:], normal(k), normal(m, k)][case % 5]
        check(lambda x: activation(x @ w + bias), x.astype(dtype))
        check(lambda x: activation(x @ w + x @ w), x.astype(dtype))

    for case in range(40):
        m, n, depth, width = (int(random.choice([1, 3, 16, 33, 70])) for _ in range(4))
        query = felloe.permute_dims(normal(2, m, 3, depth), (0, 2, 1, 3)) if case % 2 else normal(depth, m).T
        key, value = normal(2, 1, n, depth).mT, normal(3, n, width)[:, ::-1] if case % 3 else normal(n, width)
        bias = [normal(n), normal(2, 1, 1, n), normal(n, m).T, normal(m, 1), normal()][case % 5]
        masked = felloe.where(bias > 0.5, -np.inf, bias)
        check(lambda q, k, v, b: felloe.softmax(q @ k / 3 + b) @ v, query, key, value, masked)
        check(lambda q, k, v: felloe.softmax(0.25 * (q @ k)) @ v, query, key, value)
        check(lambda q, k, v, b: felloe.softmax(b + q @ k, axis=-2) @ v, query, key, value, bias)
    spoiled = felloe.where(felloe.eye(9, 4) > 0, np.nan, normal(9, 4))
    check(lambda q, k: felloe.softmax(q @ k.T) @ k, spoiled, normal(50, 4))
    check(lambda q, k: felloe.softmax(q @ k.T) @ k, normal(50, 4), spoiled)
"""


@pytest.mark.parametrize("limit", ["", "avx2", "sse2"])
def test_linear_layers_and_attention_agree_with_eager_code(limit, run_python):
    run_python(PATTERN_CHECK, env={**os.environ, "FELLOE_CPU_LIMIT": limit})
