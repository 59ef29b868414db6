import threading
import time

import numpy as np
import pytest

import felloe
from felloe import errors


@pytest.fixture
def parallel(device):
    with felloe.Context():
        yield felloe.ParallelDevice([device, "cpu:1", "cpu:2"])


def lists(tensor):
    return [component.tolist() for component in tensor.unpack()]


def test_pack_compute_and_unpack(parallel):
    x = parallel.pack(np.array([[1, 2], [3, 4], [5, 6]], "float32"))
    y = felloe.sum(2 * x + x * np.array([1, 0], "float32"), axis=0)
    assert (y.dtype, y.shape, lists(y)) == ("float32", (), [7, 17, 27])
    assert tuple(component.device for component in parallel.unpack(y)) == parallel.devices
    total = parallel.all_reduce_sum(x)
    assert lists(total) == [[9, 12]] * 3
    assert tuple(component.device for component in total.unpack()) == parallel.devices


def test_each_device_has_its_own_thread_and_they_run_at_once(parallel):
    together = threading.Barrier(3, timeout=60)

    def task(x, text):
        together.wait()
        return {"thread": threading.get_ident(), "value": x + len(text)}

    first, second = (parallel.run(task, parallel.pack([1, 2, 3]), "ab") for _ in range(2))
    assert lists(first["value"]) == [3, 4, 5]
    assert first["thread"] == second["thread"] and len({*first["thread"], threading.get_ident()}) == 4


def test_a_second_start_waits_for_the_join(parallel):
    events, x = [], parallel.pack([0, 1, 2])

    def task(x, caller):
        events.append(caller)
        time.sleep(0.002 * x.item())
        events.append(caller)

    callers = [threading.Thread(target=parallel.run, args=(task, x, caller)) for caller in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert len(events) == 24 and all(len(set(events[at : at + 6])) == 1 for at in range(0, 24, 6))


def test_a_failure_cancels_the_siblings_and_is_the_one_reported(parallel):
    started, ended = threading.Barrier(3, timeout=60), []

    def task(x):
        started.wait()
        try:
            if x.item() == 2:
                raise KeyError("the real error")
            while True:
                x = x + 1
        finally:
            ended.append(felloe.is_cancelled())

    with pytest.raises(KeyError, match="the real error"):
        parallel.run(task, parallel.pack([0, 1, 2]))
    assert sorted(ended) == [False, True, True]
    assert lists(parallel.replicate(1) + 1) == [2, 2, 2]


def test_an_op_that_fails_on_one_device(parallel):
    x = parallel.replicate([10, 20])
    for _ in range(20):
        with pytest.raises(errors.OutOfRangeError, match="index 5"):
            felloe.take(x, parallel.pack([0, 1, 5]))
        assert lists(felloe.take(x, parallel.pack([0, 1, 0]))) == [10, 20, 10]


def test_misuse_is_refused():
    with felloe.Context():
        parallel, other = felloe.ParallelDevice(["cpu:0", "cpu:1"]), felloe.ParallelDevice(["cpu:1"])
        x = parallel.pack([[1], [2, 3]])
        for call, message in [
            (lambda: felloe.ParallelDevice([]), "at least one"),
            (lambda: felloe.ParallelDevice(["cpu:0", "CPU:0"]), "twice"),
            (lambda: felloe.ParallelDevice(["cpu:64"]), "limit is 64"),
            (lambda: parallel.pack([1]), "1 components for 2 devices"),
            (lambda: parallel.pack([1, 2.0]), "component 1 is float64"),
            (lambda: parallel.all_reduce_sum(x), r"component 1 is int64 \(2,\)"),
            (lambda: x.shape, "different shapes"),
            (lambda: x + felloe.tensor(1), "replicate it first"),
            (lambda: x + other.replicate(1), "other components"),
            (lambda: other.unpack(x), "not on ParallelDevice"),
            (lambda: parallel.run(lambda: x + 1), "cannot use the parallel device that runs it"),
        ]:
            with pytest.raises(felloe.FelloeError, match=message):
                call()


def test_a_tape_sees_parallel_ops_and_tasks(parallel):
    w = felloe.tensor([1.0, 2.0], "float32")
    steep = felloe.custom_gradient(lambda x: (x, lambda g: 10 * g))
    cube = felloe.function(lambda x: x**3)

    def slope_of_cube(x):
        with felloe.GradientTape() as inner:
            inner.watch(x)
            y = cube(steep(x))
        return inner.gradient(y, x)

    with felloe.GradientTape(persistent=True) as tape:
        tape.watch(w)
        copies = parallel.replicate(w)
        by_ops = parallel.all_reduce_sum(copies * copies * np.float64(1)).unpack()[1].to("cpu") + w
        by_tasks = parallel.run(slope_of_cube, copies).unpack()
        captured = parallel.run(lambda x: x * w.to(x.device), parallel.pack([1.0, 2.0, 3.0])).unpack()
    assert tape.gradient(by_ops, w).tolist() == [7, 13]
    assert tape.gradient(by_tasks, w).tolist() == [3 * 600, 3 * 1200]
    assert tape.gradient(captured, w).tolist() == [6, 6]
