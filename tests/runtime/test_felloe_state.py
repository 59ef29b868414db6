"""Graphs with state that each call updates."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import felloe
from felloe import Input, errors

TABLE = felloe.tensor([1.0, 10.0])


def accumulate(indices, stats):
    total = stats["total"] + felloe.sum(felloe.take(TABLE.to(indices.device), indices))
    return {"stats": {"total": total, "calls": stats["calls"] + 1}, "mean": total / (stats["calls"] + 1)}


def accumulator(device="cpu"):
    start = {"total": felloe.tensor(0.0, device=device), "calls": felloe.tensor(0, device=device)}
    return felloe.function(accumulate).graph(Input("int64", (None,), device), start).with_state(stats=start)


def numbers(graph):
    return {name: value.item() for name, value in graph.state.items()}


def test_a_call_updates_the_state_and_saving_keeps_it(device):
    graph = accumulator(device)
    assert (graph.input_names, graph.output_names) == (["indices"], ["mean"])
    before = graph.state
    assert [graph([0, 1]).item(), graph.run(indices=[0])["mean"].item()] == [11, 6]
    loaded = pickle.loads(pickle.dumps(graph))
    assert loaded([1, 1, 1]).item() == 14
    assert numbers(graph) == {"stats.total": 12, "stats.calls": 2} and before["stats.calls"].item() == 0
    graph.set_state(stats={"calls": 5})
    assert graph([0] * 6).item() == 3


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_failed_call_leaves_the_state_as_it_was(asynchronous):
    graph = accumulator()
    with felloe.Context(asynchronous=asynchronous), pytest.raises(errors.OutOfRangeError):
        graph([2])
    assert numbers(graph) == {"stats.total": 0, "stats.calls": 0}


def test_calls_from_several_threads_lose_no_update():
    graph = accumulator()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: graph([0] * (1 + count % 3)), range(300)))
    assert numbers(graph) == {"stats.total": 600, "stats.calls": 300}


def test_state_does_not_share_another_librarys_memory():
    array = np.zeros(2)
    graph = (
        felloe.function(lambda w: {"w": w, "y": w + 1}).graph(array).with_state(w=felloe.from_dlpack(array))
    )
    array[:] = 5
    assert graph().tolist() == [1, 1]


def test_a_traced_function_sees_new_state_and_cannot_update_it():
    graph = accumulator()
    read = felloe.function(lambda: graph.state["stats.total"] * 2)
    assert read().item() == 0
    graph([1])
    assert read().item() == 20
    with pytest.raises(errors.FailedPreconditionError, match="cannot be called inside a trace"):
        felloe.function(lambda: graph([0]))()


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"z": 0.0}, "no input is named 'z'; the inputs are: w, n, rows, x"),
        ({"x": 0.0}, "no output is named 'x'"),
        ({"w": 0}, r"'w' must be float64 \(\), not int64"),
        ({"n": 0}, r"'n' must be int64 \(\), not float64"),
        ({"rows": [0.0]}, "cannot have a free axis"),
    ],
)
def test_bad_state_is_refused(state, message):
    f = felloe.function(lambda w, n, rows, x: {"w": w + x, "n": n / 2, "rows": rows})
    graph = f.graph(Input("float64", ()), Input("int64", ()), Input("float64", (None,)), Input("float64", ()))
    with pytest.raises(errors.InvalidArgumentError, match=message):
        graph.with_state(**state)
