"""Threads that share tensors, tapes and traced functions. With no GIL they truly run at once."""

import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import felloe as fl

THREADS, ROUNDS = 6, 300


def at_once(work):
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_importing_leaves_the_gil_off(run_python):
    script = "import sys, felloe, felloe.fs, felloe._transport; print(sys._is_gil_enabled())"
    assert run_python(script).strip() == "False"
    assert not sys._is_gil_enabled()


def test_each_thread_gets_its_own_results_and_errors_from_a_shared_tensor():
    shared = fl.tensor([1.0, 2.0, 3.0])

    def work(number):
        unfit = fl.zeros(number + 4)
        for _ in range(ROUNDS):
            assert (shared * number + shared).tolist() == [(number + 1) * each for each in (1, 2, 3)]
            with pytest.raises(fl.errors.InvalidArgumentError, match=str(number + 4)):
                shared + unfit

    at_once(work)


def test_a_context_is_only_its_own_threads():
    def work(number):
        context = fl.Context()
        for _ in range(ROUNDS):
            with context:
                assert fl.current_context() is context
            assert fl.current_context() is not context

    at_once(work)


def test_tapes_of_many_threads_watch_one_tensor():
    weights = fl.tensor([1.0, 2.0])

    def work(number):
        for _ in range(ROUNDS):
            with fl.GradientTape() as tape:
                tape.watch(weights)
                loss = fl.sum(weights * weights * number)
            assert tape.gradient(loss, weights).tolist() == [2.0 * number, 4.0 * number]

    at_once(work)


def test_a_shared_tape_answers_rightly_or_says_that_it_is_busy():
    x = fl.tensor([1.0, 2.0])
    with fl.GradientTape(persistent=True) as tape:
        tape.watch(x)
        loss = fl.sum(x * x * x)

    def work(number):
        answers = []
        for _ in range(ROUNDS):
            try:
                answers.append(tuple(tape.gradient(loss, x).tolist()))
            except fl.errors.FailedPreconditionError:
                continue
        return answers

    assert {answer for answers in at_once(work) for answer in answers} == {(3.0, 12.0)}


def test_a_traced_function_is_traced_once_for_each_shape_however_many_threads_call_it():
    @fl.function
    def scaled(x):
        return x * x.shape[0]

    def work(number):
        for turn in range(ROUNDS):
            length = (number + turn) % 5 + 1
            np.testing.assert_array_equal(scaled(fl.ones(length)).numpy(), np.full(length, length))

    at_once(work)
    assert scaled.trace_count == 5
