"""A traced function must equal eager code after any change to the outside state that it read."""

import collections
import contextvars
import cProfile
import dataclasses
import functools
import gc
import itertools
import operator
import os
import random
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest

import felloe

ONE = felloe.tensor([1.0])
SETTINGS = types.ModuleType("settings")
SCALE = 2.0
MODE = contextvars.ContextVar("mode", default=1.0)


class Slotted:
    __slots__ = ("gain", "offset")


def scaled(x):
    return x * SCALE


class Base:
    shared = 1.0

    @property
    def doubled(self):
        return 2 * self.hidden


class Model(Base):
    def __init__(self):
        self.training, self.scale, self.bias, self.hidden = True, 2.0, None, 1.0
        self.weight, self.array = felloe.tensor(3.0), np.ones(1)
        self.layers, self.named, self.flags = [felloe.tensor(3.0)], {"a": 1.5}, {"x"}
        self.activation, self.bound = felloe.tanh, functools.partial(max, 1.0)
        self.slotted, self.local = Slotted(), threading.local()
        self.slotted.gain = self.local.gain = 1.0
        self.chain, self.queue = collections.ChainMap({"a": 1.0}), collections.deque([1.0])
        self.child = types.SimpleNamespace(parent=self, gain=1.0, sign=0.0)
        self.imported = np.ones(())
        self.wrapped = felloe.from_dlpack(self.imported)
        self.unused = 0

    def forward(self, x):
        for w in self.layers:
            x = x * w
        x = scaled(x) * self.weight * self.array * (self.scale if self.training else 1) / 1000
        x = self.activation(x) + sum(self.named.values()) + len(self.flags) + self.bound(0.0)
        x = (
            x
            + self.shared
            + self.doubled
            + self.slotted.gain
            + self.local.gain
            + self.chain["a"]
            + self.queue[0]
        )
        x = x + self.child.gain + felloe.copysign(1.0, self.child.sign) + SETTINGS.gain + MODE.get()
        x = x + self.wrapped.item() + float(os.environ.get("FELLOE_TEST_GAIN", 0))
        return x if self.bias is None else x + self.bias

    __call__ = forward
    traced = felloe.function(forward)


CHANGES = {
    "weight": lambda m, patch: setattr(m, "weight", felloe.tensor(10.0)),
    "flag": lambda m, patch: setattr(m, "training", False),
    "float": lambda m, patch: setattr(m, "scale", 5.0),
    "None": lambda m, patch: setattr(m, "bias", felloe.tensor(1.0)),
    "array": lambda m, patch: setattr(m, "array", np.full(1, 7.0)),
    "array in place": lambda m, patch: m.array.fill(7),
    "shared memory": lambda m, patch: m.imported.fill(7),
    "appended": lambda m, patch: m.layers.append(felloe.tensor(10.0)),
    "new key": lambda m, patch: m.named.update(b=1.0),
    "set": lambda m, patch: m.flags.add("y"),
    "function": lambda m, patch: setattr(m, "activation", felloe.exp),
    "partial": lambda m, patch: setattr(m, "bound", functools.partial(min, 1.0)),
    "behind a property": lambda m, patch: setattr(m, "hidden", 4.0),
    "slot": lambda m, patch: setattr(m.slotted, "gain", 4.0),
    "thread-local": lambda m, patch: setattr(m.local, "gain", 4.0),
    "library mapping": lambda m, patch: m.chain.update(a=4.0),
    "deque": lambda m, patch: m.queue.appendleft(4.0),
    "child": lambda m, patch: setattr(m.child, "gain", 4.0),
    "sign of zero": lambda m, patch: setattr(m.child, "sign", -0.0),
    "shadowed default": lambda m, patch: setattr(m, "shared", 4.0),
    "class attribute": lambda m, patch: patch.setattr(Base, "shared", 4.0),
    "overridden property": lambda m, patch: patch.setattr(Model, "doubled", 9.0, raising=False),
    "global of a helper": lambda m, patch: patch.setitem(globals(), "SCALE", 4.0),
    "helper": lambda m, patch: patch.setitem(globals(), "scaled", abs),
    "shadowed builtin": lambda m, patch: patch.setitem(globals(), "sum", lambda values: 9),
    "module attribute": lambda m, patch: patch.setattr(SETTINGS, "gain", 4.0),
    "context variable": lambda m, patch: MODE.set(MODE.get() + 1),
    "environment": lambda m, patch: patch.setenv("FELLOE_TEST_GAIN", "4"),
}
WAYS = {
    "method": lambda model: model.traced,
    "bound method": lambda model: felloe.function(model.forward),
    "object": felloe.function,
    "closure": lambda model: felloe.function(lambda x: model.forward(x)),
    "default": lambda model: felloe.function(lambda x, held=model: held(x)),
    "nested": lambda model: felloe.function(felloe.function(model)),
}
SETTINGS.gain = 1.0


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_outside_state_is_seen(change):
    for way, trace in WAYS.items():
        model = Model()
        traced = trace(model)
        before = traced(ONE).item()
        assert traced(ONE).item() == before == model(ONE).item(), way
        with pytest.MonkeyPatch.context() as patch:
            CHANGES[change](model, patch)
            assert traced(ONE).item() == model(ONE).item() != before, way


def test_state_that_is_not_read_causes_no_new_trace():
    model, log, calls = Model(), [], 0

    @felloe.function
    def counted(x):
        nonlocal calls
        calls += 1
        log.append("traced")
        return model(x)

    for step in range(3):
        model.unused, model.scale, model.layers = step, float("2"), list(model.layers)
        counted(ONE)
    assert (calls, log) == (1, ["traced"])


def test_attributes_that_are_reached_by_a_computed_name():
    model = types.SimpleNamespace(layer0=2.0)
    traced = felloe.function(lambda x: x * getattr(model, f"layer{0}") + getattr(model, f"layer{1}", 0))
    assert traced(ONE).item() == 2
    model.layer0 = 3.0
    assert traced(ONE).item() == 3
    model.layer1 = 4.0
    assert traced(ONE).item() == 7


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda held: {held: 0}, lambda keys: [key.hidden for key in keys][-1]),
        (lambda held: {held}, lambda members: [member.hidden for member in members][-1]),
        (lambda held: {0: held}.values(), lambda view: [value.hidden for value in view][-1]),
        (lambda held: np.array([held]), lambda array: array[0].hidden),
        (lambda held: (held, operator.attrgetter("hidden")), lambda pair: pair[1](pair[0])),
        (weakref.ref, lambda reference: reference().hidden),
    ],
)
def test_objects_are_followed_through_unusual_holders(hold, read):
    held = Base()
    held.hidden, holder = 1.0, hold(held)
    traced = felloe.function(lambda x: x * read(holder))
    assert traced(ONE).item() == 1
    held.hidden = 2.0
    assert traced(ONE).item() == 2


def test_a_dataclass_keeps_the_flags_that_are_not_fields(monkeypatch):
    @dataclasses.dataclass
    class Layer:
        weight: felloe.Tensor
        gain = 1.0

    layer, traced = Layer(ONE), felloe.function(lambda layer: layer.weight * layer.gain)
    assert traced(layer).item() == 1
    Layer.gain = 2.0
    assert traced(layer).item() == 2
    layer.gain = 3.0
    assert traced(layer).item() == 3


def counter():
    state = types.SimpleNamespace(count=0)

    def advance():
        state.count += 1
        return state.count

    return advance


@pytest.mark.parametrize(
    "make_source",
    [
        counter,
        lambda: np.random.default_rng(0).random,
        lambda: np.random.RandomState(0).rand,
        lambda: random.Random(0).random,
        lambda: functools.partial(next, itertools.count()),
        lambda: [1.0, 2.0, 3.0].pop,
    ],
)
def test_a_function_that_changes_what_it_reads_runs_at_every_call(make_source):
    eager, source = make_source(), make_source()
    traced = felloe.function(lambda x: x * source())
    assert [traced(ONE).item() for _ in range(3)] == [eager() for _ in range(3)]


@pytest.mark.parametrize(
    "read", [lambda: time.perf_counter(), lambda: np.random.rand(), lambda: np.random.default_rng().random()]
)
def test_clocks_and_unseeded_random_numbers_are_not_frozen(read):
    traced = felloe.function(lambda x: x * read())
    assert len({traced(ONE).item() for _ in range(3)}) == 3


def test_assigning_a_symbolic_tensor_to_outside_state_is_refused_and_undone():
    model, captured = Model(), ONE

    def to_closure(x):
        nonlocal captured
        captured = x

    def to_global(x):
        global SCALE
        SCALE = x

    def then_fail(x):
        model.weight = x
        raise TypeError("outside state")

    def state():
        return [
            *vars(model).items(),
            *model.layers,
            *model.named.values(),
            model.slotted.gain,
            Base.shared,
            captured,
            SCALE,
        ]

    before = repr(state())
    for assign in (
        lambda x: setattr(model, "weight", model.weight - x),
        lambda x: setattr(model, "new", {"nested": [x]}),
        lambda x: model.layers.append(x),
        lambda x: model.named.update(a=x),
        lambda x: setattr(model.slotted, "gain", x),
        lambda x: setattr(Base, "shared", x),
        to_closure,
        to_global,
        then_fail,
    ):
        with pytest.raises(TypeError, match="outside state"):
            felloe.function(assign)(ONE)
        assert repr(state()) == before
    with pytest.raises(TypeError, match="inside one of its arguments"):
        felloe.function(lambda weights: weights.update(w=weights["w"] * 2))({"w": ONE})


def test_the_number_of_traces_is_bounded_and_retracing_warns():
    step = felloe.function(lambda x, rate: x * rate)
    with pytest.warns(RuntimeWarning, match="keeps being traced again") as caught:
        assert [step(ONE, float(rate)).item() for rate in range(200)] == list(range(200))
    assert step.trace_count == 128 and len(caught) == 1


def test_guards_do_not_keep_an_argument_with_a_cycle_alive():
    model = Model()
    model.traced(ONE)
    reference, model = weakref.ref(model), None
    gc.collect()
    assert reference() is None


def test_too_much_reachable_state_is_refused(monkeypatch):
    monkeypatch.setattr("felloe._guards.MAX_GUARDS", 500)
    table = list(range(1000))
    with pytest.raises(ValueError, match="keep large data in tensors"):
        felloe.function(lambda x: x * table[3])(ONE)
    assert sys.getprofile() is None


def test_a_profiler_goes_on_after_a_trace():
    def afterwards():
        pass

    with cProfile.Profile() as profiler:
        felloe.function(lambda x: -x)(ONE)
        afterwards()
    assert afterwards.__code__ in [entry.code for entry in profiler.getstats()]
