import collections
import dataclasses
import gc
import queue
import struct
import types
import uuid
import weakref
import zlib
from pathlib import Path

import numpy as np
import pytest

import felloe
from felloe import errors

EAGER_OR_TRACED = pytest.mark.parametrize("wrap", [lambda f: f, felloe.function], ids=["eager", "traced"])


def test_a_function_is_traced_once_for_each_signature():
    traces = []

    @felloe.function
    def scale(x, factor=2):
        traces.append((x.shape, x.dtype, factor))
        return x * factor

    assert scale(felloe.tensor([1, 2])).tolist() == [2, 4]
    assert scale(np.array([3, 4])).tolist() == [6, 8]
    assert len(traces) == 1
    for arguments in ([[1.0, 2.0]], [[1]], [[1], 3], [[1], 3.0], [[1], 3]):
        scale(felloe.tensor(arguments[0]), *arguments[1:])
    assert len(traces) == scale.trace_count == 5
    with pytest.raises(TypeError, match="tensor or hashable"):
        scale(set())


def test_arguments_and_results_may_be_nested():
    Pair = collections.namedtuple("Pair", "first second")

    class Model:
        weight = felloe.tensor(10)

        @felloe.function
        def apply(self, pair, *, extra):
            return {
                "sum": self.twice(pair.first) + extra["b"][0],
                "rest": (pair.second, self.weight, None, "text"),
            }

        @felloe.function
        def twice(self, x):
            return x + x

    one = felloe.tensor(1)
    result = Model().apply(Pair(one, one * 2), extra={"b": [one * 3]})
    assert result["sum"].item() == 5
    assert [result["rest"][0].item(), result["rest"][1].item(), *result["rest"][2:]] == [2, 10, None, "text"]


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}, {"eq": False}], ids=str)
def test_results_may_be_dataclasses(options):
    @dataclasses.dataclass(**options)
    class Scores:
        values: list
        label: str

        def __post_init__(self):
            object.__setattr__(self, "label", self.label + "!")

    f = felloe.function(lambda x: Scores([x + 1], "done"))
    for value in (1, 5):
        result = f(felloe.tensor(value))
        assert (type(result), result.values[0].item(), result.label) == (Scores, value + 1, "done!")
        assert felloe.function(lambda scores: scores.values[0] * 2)(result).item() == 2 * value + 2


@pytest.mark.parametrize(
    "hide", [lambda x: types.SimpleNamespace(x=x), collections.deque, lambda x: lambda: x]
)
def test_a_result_that_hides_a_tensor_is_refused(hide):
    with pytest.raises(TypeError, match="cannot return tensors inside a"):
        felloe.function(lambda x: hide([x]))(felloe.tensor(1))


class Layer:
    def __init__(self):
        self.parts = {"weights": [felloe.tensor(1.0)]}

    @felloe.function
    def __call__(self, x):
        return self, self.parts["weights"][0] * x


def test_a_traced_method_sees_a_replaced_tensor():
    layer, x = Layer(), felloe.tensor(3.0)
    for weight in (1.0, 5.0, 7.0):
        layer.parts["weights"][0] = felloe.tensor(weight)
        assert layer(x)[1].item() == layer(x)[1].item() == 3 * weight


def test_traces_do_not_keep_their_arguments_alive():
    call = felloe.function(lambda method, x: method(x)[1])
    gc.collect()
    layer, x, traces = Layer(), felloe.tensor(3.0), Layer.__call__.trace_count
    assert layer(x)[0] is layer and call(layer.__call__, x).item() == 3
    reference, layer = weakref.ref(layer), None
    assert reference() is None
    assert (Layer.__call__.trace_count, call.trace_count) == (traces, 0)


def test_a_tape_inside_a_trace_knows_which_tensors_are_one():
    w, v = felloe.tensor(2.0), felloe.tensor(3.0)

    def slopes(a, b):
        with felloe.GradientTape() as tape:
            tape.watch([a, v])
            y = a * b * w
        return tape.gradient(y, [a, v])

    traced, other = felloe.function(slopes), felloe.tensor(7.0)
    for a in (other, w, v):
        for b in (w, v, other, other.to("cpu"), felloe.tensor(7.0)):
            assert repr(traced(a, b)) == repr(slopes(a, b))


@pytest.mark.parametrize("size", [1, 5, 64, 65])
def test_every_engine_computes_what_eager_calls_do(size, device):
    def mixed(x, n):
        y = felloe.where(x > 0, felloe.tanh(x * 2), x[::-1] - felloe.sum(x)) + n
        return y, felloe.max(y) * felloe.exp(y)[:, None] * x, n % 3 == 1, x

    x, n = felloe.tensor(np.linspace(-1, 1, size), "float32", device), felloe.tensor(4, "int32", device)
    for engine in ("graph", "verbatim"):
        for actual, expected in zip(
            felloe.function(mixed, engine=engine)(x[::-1], n), mixed(x[::-1], n), strict=True
        ):
            np.testing.assert_array_equal(actual.numpy(), expected.numpy(), strict=True)
            assert actual.device == expected.device


def test_engines_are_registered_by_name():
    def wasteful(x):
        felloe.exp(x)
        return -x

    x, name = felloe.tensor(1.0), f"doubling-{uuid.uuid4()}"
    assert felloe.function(wasteful).graph(x).ops == ["negative"]
    assert felloe.function(wasteful, engine="verbatim").graph(x).ops == ["exp", "negative"]
    felloe.register_engine(
        name, lambda graph: felloe.function(lambda x: 2 * graph(x)).graph(felloe.tensor(0.0))
    )
    assert felloe.function(engine=name)(wasteful)(x).item() == -2
    with pytest.raises(errors.InvalidArgumentError, match="same inputs and outputs"):
        felloe.function(lambda x: x > 0, engine=name)(x)
    with pytest.raises(errors.AlreadyExistsError):
        felloe.register_engine(name, print)
    with pytest.raises(errors.InvalidArgumentError, match=f"'xla'.*{name}, graph, verbatim$"):
        felloe.function(wasteful, engine="xla")


def test_symbolic_tensors_have_no_elements_and_do_not_outlive_their_trace():
    x, hidden = felloe.tensor(1.0), queue.SimpleQueue()  # The guards cannot see into this.
    with pytest.raises(errors.FailedPreconditionError, match=r"symbolic tensor.*while_loop"):
        felloe.function(lambda x: hidden.put(x) or (1 if x > 0 else 2))(x)
    leaked = [hidden.get()]
    assert "symbolic" in repr(leaked[0])
    with pytest.raises(errors.FailedPreconditionError, match="graph is finished"):
        leaked[0] + 1
    with pytest.raises(errors.InvalidArgumentError, match="another graph"):
        felloe.function(lambda x: x + leaked[0])(x)
    assert (x + 1).item() == 2


def test_gradients_reach_arguments_and_captured_tensors_on_every_call():
    w = felloe.tensor(0.0)
    f = felloe.function(lambda x: x * felloe.exp(w))
    for value in (2.0, 3.0):
        x = felloe.tensor(value)
        with felloe.GradientTape() as tape:
            tape.watch([x, w])
            y = f(x)
        assert [gradient.item() for gradient in tape.gradient(y, [x, w])] == [1, value]


def power(x, n):
    return felloe.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x), (0, felloe.ones_like(x)))[1]


def derivative(f):
    def at(x, *rest):
        with felloe.GradientTape() as tape:
            tape.watch(x)
            y = f(x, *rest)
        return tape.gradient(y, x)

    return at


@EAGER_OR_TRACED
def test_loops_run_any_number_of_times_with_captured_tensors(wrap, device):
    f, x = wrap(power), felloe.tensor([2.0, 3.0], device=device)
    assert [f(x, felloe.tensor(n, device=device)).tolist() for n in (0, 1, 4)] == [[1, 1], [2, 3], [16, 81]]


@EAGER_OR_TRACED
def test_loops_nest_and_have_gradients(wrap):
    def series(x, n):
        step = lambda state: {"total": state["total"] + power(x, state["i"]), "i": state["i"] + 1}  # noqa: E731
        return felloe.while_loop(lambda state: state["i"] < n, step, {"i": 0, "total": 0.0})["total"]

    x, n = felloe.tensor(2.0), felloe.tensor(4)
    assert wrap(series)(x, n).item() == 1 + 2 + 4 + 8
    assert wrap(derivative(series))(x, n).item() == derivative(wrap(series))(x, n).item() == 1 + 4 + 12


def test_traced_loops_have_derivatives_of_every_order(device):
    x, f = felloe.tensor(2.0, device=device), power
    for expected in (5 * 16, 20 * 8, 60 * 4):
        f = derivative(f)
        traced = felloe.function(f)
        assert traced(x, felloe.tensor(5, device=device)).item() == expected
        assert traced(x, felloe.tensor(0, device=device)).item() == 0
        assert traced.trace_count == 1


@EAGER_OR_TRACED
def test_a_source_that_a_loop_does_not_connect_gives_none(wrap):
    def gradients(a, b, limit):
        with felloe.GradientTape() as tape:
            tape.watch([a, b, limit])
            first, _, _ = felloe.while_loop(
                lambda x, y, z: x < limit, lambda x, y, z: (x * y, y, z + x), (a, a, b)
            )
        return tape.gradient(first, [a, b, limit])

    of_a, *others = wrap(gradients)(*map(felloe.tensor, (2.0, 1.0, 7.0)))
    assert (of_a.item(), others) == (12, [None, None])


@EAGER_OR_TRACED
@pytest.mark.parametrize(
    ("cond", "body", "message"),
    [
        (lambda i, x: i, lambda i, x: (i, x), r"scalar bool, not int64 \(\)"),
        (lambda i, x: x > 0, lambda i, x: (i, x), r"scalar bool, not bool \(2,\)"),
        (lambda i, x: i < 1, lambda i, x: (i + 1, x[0]), r"body output 1 is float64 \(\)"),
        (lambda i, x: i < 1, lambda i, x: (i + 1.0, x), "body output 0 is float64"),
        (lambda i, x: i < 1, lambda i, x: (i + 1, None), "body output 1 is not set"),
        (lambda i, x: i < 1, lambda i, x: i + 1, "1 values for 2 loop variables"),
    ],
)
def test_bad_loops(wrap, cond, body, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        wrap(lambda x: felloe.while_loop(cond, body, (0, x)))(felloe.ones(2))


def test_a_failed_loop_leaves_the_graph_unchanged():
    def f(x):
        felloe.while_loop(lambda x: x < 3, lambda x: x + 1, [x], name="count")
        for name, body in (
            ("count", abs),
            ("a b", abs),
            ("other", lambda x: x > 0),
            ("other", lambda x: x[0]),
        ):
            with pytest.raises((errors.InvalidArgumentError, IndexError)):
                felloe.while_loop(lambda x: x < 3, body, [x], name=name)
        return -x

    assert felloe.function(f, engine="verbatim").graph(felloe.tensor(1)).ops == ["while", "negative"]


def test_nesting_has_a_limit():
    def nest(x, depth):
        return felloe.while_loop(lambda x: x < 1, lambda x: nest(x, depth - 1), x) if depth else x + 1

    deepest = felloe.function(nest).graph(felloe.tensor(0), 64)
    assert felloe.Graph.from_bytes(deepest.to_bytes())(0).item() == 1
    with pytest.raises(errors.InvalidArgumentError, match="at most 64 deep"):
        felloe.function(nest)(felloe.tensor(0), 65)


@pytest.mark.parametrize("call", ["endless(x)", "device.run(endless, device.replicate(x))"])
def test_ctrl_c_stops_an_endless_traced_loop(call, run_python):
    output = run_python(f"""
        import os, signal, threading, felloe
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = felloe.function(lambda x: felloe.while_loop(lambda x: x == x, lambda x: x + 1, x))
        x, device = felloe.tensor(0), felloe.ParallelDevice(["cpu:0", "cpu:1"])
        endless.graph(x)
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            {call}
        except KeyboardInterrupt:
            print("stopped", (device.replicate(x) + 1).unpack()[1].item())
    """)
    assert output == "stopped 1\n"


def rich_loss(x, n):
    """Uses every kind of node, and many kinds of attribute. `n` says how often it loops."""
    weights = felloe.tensor(np.arange(6).reshape(2, 3), "float32").T
    doubled = felloe.custom_gradient(lambda x: (x, lambda g: 2 * g))
    y = felloe.log_softmax(felloe.concat([power(x, n), doubled(x)[::-1]]) @ weights)
    return felloe.sum(felloe.take(y, [1, 0, 1], axis=0), axis=(0, 1))


def rich_graph():
    arguments = felloe.tensor([[0.1, 0.2, 0.3]], "float32"), felloe.tensor(3)
    return felloe.function(derivative(rich_loss)).graph(*arguments), arguments


def test_a_saved_graph_gives_the_same_results_on_any_device(device):
    graph, arguments = rich_graph()
    loaded = felloe.Graph.from_bytes(graph.to_bytes(), device)
    assert {"while", "pullback", "custom_gradient"} <= set(loaded.ops)
    assert loaded.to_bytes() == graph.to_bytes()
    result = loaded(*(argument.to(device) for argument in arguments))
    np.testing.assert_allclose(result.numpy(), graph(*arguments).numpy(), rtol=1e-5)
    assert loaded.inputs[0] == ("float32", (1, 3), result.device)
    with pytest.raises(errors.InvalidArgumentError, match=r"input 0 as float32 \(1, 3\).*got int64 \(\)"):
        loaded(1, 2)
    with pytest.raises(errors.InvalidArgumentError, match="takes 2 inputs, not 1"):
        loaded(1)


@pytest.mark.needs("filesystem")
def test_graphs_are_saved_to_files(tmp_path):
    graph, arguments = rich_graph()
    path = tmp_path / "modèle 1.graph"
    graph.save(path)
    assert felloe.load_graph(path)(*arguments).tolist() == graph(*arguments).tolist()
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(errors.DataLossError, match=r"modèle 1.graph"):
        felloe.load_graph(path)


def with_checksum(content):
    return bytes(content) + struct.pack("<q", zlib.crc32(content))


def words(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def test_format_3_is_as_documented():
    def text(value):
        return words(len(value)) + value

    names = words(2) + text(b"rows") + text(b"total") + words(2) + text(b"y") + text(b"total")
    terms = words(3, 0) + text(b"n") + words(2) + words(12, 2, 0, 0, 3) + words(1, 2, 1, 0, 0)
    inputs = words(3, 4, 1, 2, 0, 4, 0, 4, 0)
    steps = words(2) + text(b"add") + words(2, 0, 1, 0) + text(b"add") + words(2, 1, 2, 0)
    content = (
        b"\x89FELLOE\n" + words(3) + names + terms + inputs + steps + words(2, 3, 4) + words(1, 2, 0, -1)
    )
    content += bytes(-len(content) % 8) + struct.pack("<d", 2) + words(1, 1) + struct.pack("<d", 0.5)
    graph = felloe.Graph.from_bytes(with_checksum(content))
    assert graph.run(rows=[1.0, 2.0, 3.0])["y"].tolist() == [1.5, 2.5, 3.5]
    assert (graph.state["total"].item(), graph.conditions) == (3.5, ["n <= 3"])


def test_format_2_is_as_documented():
    inputs, node = words(2, 3, 1, 2, 1, 3, 0), words(1, 3) + b"add" + words(2, 0, 1, 0)
    program = inputs + node + words(1, 2)
    content = words(1, 4) + b"rows" + words(2, len(program)) + program + words(1, 10) + struct.pack("<f", 0.5)
    graph = felloe.Graph.from_bytes(with_checksum(b"\x89FELLOE\n" + words(2) + content))
    assert graph(rows=felloe.tensor([1, 2, 3], "float32")).tolist() == [11.5, 12.5, 13.5]


def test_format_1_is_as_documented():
    inputs, node = words(2, 3, 1, 2, 3, 0), words(1, 3) + b"add" + words(2, 0, 1, 0)
    content = inputs + node + words(1, 2) + words(1) + struct.pack("<f", 0.5)
    graph = felloe.Graph.from_bytes(with_checksum(b"\x89FELLOE\n" + words(1) + content))
    assert graph(felloe.tensor([1, 2], "float32")).tolist() == [1.5, 2.5]
    with pytest.raises(errors.UnimplementedError, match=r"format 4.*upgrade"):
        felloe.Graph.from_bytes(with_checksum(b"\x89FELLOE\n" + words(4) + content))


def test_a_graph_that_the_first_release_saved_still_runs(device):
    """The file is `rich_graph` as felloe 0.1.0 wrote it. Never write it again."""
    loaded = felloe.Graph.from_bytes((Path(__file__).parent / "data/format1.graph").read_bytes(), device)
    graph, (x, _) = rich_graph()
    for count in (3, 5):
        np.testing.assert_allclose(loaded(x.to(device), count).numpy(), graph(x, count).numpy(), rtol=1e-5)


def saved_graph(name, device):
    """The files of format 2 were written by the last felloe that wrote it. Never write them again."""
    loaded = felloe.Graph.from_bytes((Path(__file__).parent / f"data/{name}.graph").read_bytes(), device)
    return [loaded, felloe.Graph.from_bytes(loaded.to_bytes(), device)]


@pytest.mark.parametrize(("name", "sizes"), [("format2", [1]), ("format2_any_batch", [1, 2, 40])])
def test_graphs_of_format_2_still_run_and_save_again(name, sizes, device):
    for graph in saved_graph(name, device):
        assert graph.input_names == ["x", "input_1"]
        for size in sizes:
            x = felloe.tensor(np.linspace(0.1, 0.9, 3 * size).reshape(size, 3), "float32")
            expected = derivative(rich_loss)(x, felloe.tensor(4))
            np.testing.assert_allclose(graph(x.to(device), 4).numpy(), expected.numpy(), rtol=1e-5, atol=1e-6)


def test_a_second_derivative_of_a_loop_in_format_2_still_runs():
    for graph in saved_graph("format2_second_derivative", "cpu"):
        assert graph([1.0, 2.0, 3.0], 4).tolist() == [12, 48, 108]
        assert derivative(graph)(felloe.tensor([2.0]), 4).tolist() == [48]


def test_any_damage_is_data_loss():
    content = rich_graph()[0].to_bytes()
    for at in range(0, len(content), 7):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            with pytest.raises(errors.DataLossError):
                felloe.Graph.from_bytes(damaged)


@pytest.mark.parametrize(("any_batch", "is_old"), [(False, False), (True, False), (True, True)])
def test_fuzzed_graphs_with_a_right_checksum_never_crash(any_batch, is_old):
    graph, (x, n) = rich_graph()
    if any_batch:
        graph = felloe.function(derivative(rich_loss)).graph(felloe.Input("float32", (None, 3)), n)
    saved = (
        (Path(__file__).parent / "data/format2_any_batch.graph").read_bytes() if is_old else graph.to_bytes()
    )
    content, random, outcomes = saved[:-8], np.random.default_rng(0), collections.Counter()
    places = [
        at for at in range(16, len(content) - 8) if content[at] and content[at + 1 : at + 8] == bytes(7)
    ]
    numbers = [0, 1, 2, 3, 4, 5, 9, 17, -1, -2, 2**31, 2**62, -(2**63)]
    for _ in range(1700):
        mutant = bytearray(content)
        for at in random.choice(places, random.integers(1, 3)) + 8 * random.integers(2):
            mutant[at : at + 8] = struct.pack("<q", numbers[random.integers(len(numbers))])
        try:
            loaded = felloe.Graph.from_bytes(with_checksum(mutant))
        except errors.DataLossError:
            outcomes["refused"] += 1
            continue
        try:
            # So low a count ends the loop at once, whichever of its constants changed.
            loaded(x, -(2**63))
        except felloe.FelloeError:
            continue
        outcomes["ran"] += 1
    assert outcomes["refused"] > 700 and outcomes["ran"] > 20
