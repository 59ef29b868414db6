import gc
import threading
import weakref

import numpy as np
import pytest

import felloe
from felloe import errors


def derivative(f):
    def at(x):
        with felloe.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return at


def test_fan_out_is_summed_and_unconnected_sources_give_none(device):
    x, idle, unwatched = (felloe.tensor(value, device=device) for value in (3.0, 4.0, 5.0))
    whole = felloe.tensor(2, device=device)
    with felloe.GradientTape() as tape:
        tape.watch([x, idle, whole])
        y = x * x + x * whole * unwatched + felloe.stop_gradient(idle)
    gradients = tape.gradient(y, {"x": x, "others": (idle, whole, unwatched)})
    assert gradients["x"].item() == 16 and gradients["others"] == (None, None, None)


def test_only_ops_with_a_watched_floating_input_are_recorded():
    x, other, whole = felloe.tensor(1.0), felloe.tensor(2.0), felloe.tensor(3)
    with felloe.GradientTape() as tape:
        tape.watch([x, whole])
        kept = [other * other, whole * 2.0, x > 0, x.astype("int32") * 1.0]
        assert tape.op_count == 0
        kept.append(x * other)
    kept.append(x * x)
    assert tape.op_count == 1


def test_gradients_reach_tensors_inside_the_lists_of_a_new_tensor(device):
    def f(x):
        return felloe.tensor([[x, 1], [x * x, x]]) @ [1, 10]

    for each in (f, felloe.function(f)):
        assert derivative(each)(felloe.tensor(3.0, device=device)).item() == 1 + 6 + 10


def test_one_gradient_unless_persistent():
    x = felloe.tensor(3.0)
    with felloe.GradientTape() as once, felloe.GradientTape(persistent=True) as often:
        once.watch(x)
        often.watch(x)
        y = x * x
        z = y * y
    assert once.gradient(z, x).item() == 108
    with pytest.raises(errors.FailedPreconditionError, match="persistent"):
        once.gradient(z, x)
    assert [often.gradient(*pair).item() for pair in ((z, x), (y, x), (z, y), (z, x), (x, x))] == [
        108,
        6,
        18,
        108,
        1,
    ]


def test_nested_tapes_give_higher_derivatives(device):
    third = derivative(derivative(derivative(lambda x: x**4 + felloe.exp(2 * x))))
    assert third(felloe.tensor(0.5, device=device)).item() == pytest.approx(12 + 8 * np.e)


def test_a_persistent_tape_differentiates_its_own_gradient():
    x = felloe.tensor(2.0)
    with felloe.GradientTape(persistent=True) as tape:
        tape.watch(x)
        slope = tape.gradient(x * x * x, x)
    assert (slope.item(), tape.gradient(slope, x).item()) == (12, 12)


def test_output_gradients_weigh_the_targets():
    x = felloe.tensor([1, 2], "float32")
    with felloe.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y, z = x * x, felloe.sum(x * np.float64(3))
    assert tape.gradient(y, x, [1, 10]).tolist() == [2, 40]
    gradient = tape.gradient([y, z], x, [None, 2])
    assert (gradient.tolist(), gradient.dtype) == ([8, 10], "float32")
    with pytest.raises(
        errors.InvalidArgumentError, match=r"float32 \(2,\) but its output gradient is float32 \(1,\)"
    ):
        tape.gradient(y, x, [1])


def test_ties_share_a_gradient_and_zero_powers_have_one():
    x = felloe.tensor([0.0, 2.0, 2.0])
    assert derivative(felloe.max)(x).tolist() == [0, 0.5, 0.5]
    assert derivative(lambda x: felloe.maximum(x, x))(x).tolist() == [1, 1, 1]
    assert derivative(lambda x: x**0 + x**2)(x).tolist() == [0, 4, 4]


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(100_000):
            x = x * 1.0
        return x

    assert derivative(chain)(felloe.tensor(1.0)).item() == 1


def test_the_tape_frees_what_can_no_longer_matter():
    x = felloe.ones(100_000)
    before = felloe.live_tensor_count()
    with felloe.GradientTape() as outer, felloe.GradientTape() as tape:
        outer.watch(x)
        tape.watch(x)
        y = x
        for _ in range(50):
            felloe.log(x * x)
            y = y + x
            assert felloe.live_tensor_count() - before < 10
    assert tape.op_count == 50
    assert felloe.live_tensor_count() - before == 1
    gradient = tape.gradient(y, x)
    assert (gradient[0].item(), tape.op_count) == (51, 0)
    del y
    assert outer.op_count == 0


def test_a_tape_belongs_to_the_thread_on_which_it_records():
    x, results = felloe.tensor(2.0), []

    def elsewhere():
        results.append(x * x)
        with pytest.raises(errors.FailedPreconditionError, match="another thread") as caught:
            tape.watch(x)
        results.append(caught)

    with felloe.GradientTape() as tape:
        tape.watch(x)
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        with pytest.raises(errors.FailedPreconditionError, match="already recording"):
            tape.__enter__()
    assert len(results) == 2


@felloe.custom_gradient
def softplus(x):
    e = felloe.exp(x)
    return felloe.log(1 + e), lambda g: g * (1 - 1 / (1 + e))


def saved_and_loaded(f):
    return lambda x: felloe.Graph.from_bytes(felloe.function(f).graph(x).to_bytes(), x.device)(x)


@pytest.mark.parametrize(
    "slope",
    [
        derivative(softplus),
        derivative(felloe.function(softplus)),
        felloe.function(derivative(softplus)),
        derivative(saved_and_loaded(softplus)),
    ],
    ids=["eager", "tape outside", "tape inside", "saved"],
)
def test_custom_gradients(slope, device):
    assert slope(felloe.tensor(1000.0, device=device)).item() == 1
    assert derivative(slope)(felloe.tensor(0.0, device=device)).item() == 0.25


@pytest.mark.parametrize("wrap", [lambda f: f, felloe.function], ids=["eager", "traced"])
def test_custom_gradients_with_several_inputs_and_outputs(wrap):
    @felloe.custom_gradient
    def pair(a, scale, b):
        return (a + b, a - b), lambda g, h: (g * scale + h, None)

    a, b = felloe.tensor(1.0), felloe.tensor(2.0)
    with felloe.GradientTape() as tape:
        tape.watch([a, b])
        total, _ = wrap(pair)(a, 7, b)
    of_a, of_b = tape.gradient(total, [a, b])
    assert (total.item(), of_a.item(), of_b) == (3, 7, None)


@pytest.mark.parametrize(
    ("gradient", "kind", "message"),
    [
        (lambda g: 1 / 0, ZeroDivisionError, "division"),
        (lambda g: (g, g), ValueError, "1 inputs, but got 2 gradients"),
        (lambda g: g[None], ValueError, r"input 0 is float64 \(1,\), but the input is float64 \(\)"),
        (lambda g: "g", TypeError, "must be a Tensor"),
    ],
)
def test_a_bad_custom_gradient_is_reported(gradient, kind, message):
    f = felloe.custom_gradient(lambda x: (x, gradient))
    for each in (f, felloe.function(f)):
        with pytest.raises(kind, match=message):
            derivative(each)(felloe.tensor(1.0))


def test_a_tape_that_its_own_custom_gradient_refers_to_is_collected():
    class Step:
        def __init__(self, x):
            self.tape, self.scale = felloe.GradientTape(persistent=True), 3
            with self.tape:
                self.tape.watch(x)
                self.y = felloe.custom_gradient(lambda x: (x, lambda g: g * self.scale))(x)

    x = felloe.tensor(1.0)
    step = Step(x)
    gc.collect()
    assert step.tape.gradient(step.y, x).item() == 3
    reference, step = weakref.ref(step), None
    gc.collect()
    assert reference() is None


def ops_of_gradient(f, x):
    with felloe.Context() as context:
        with felloe.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        context.log_ops()
        return tape.gradient(y, x), context.take_op_log()


@pytest.mark.parametrize("as_index", [int, felloe.tensor])
def test_the_gradients_of_many_rows_are_spread_over_the_whole_once(as_index):
    def weighted(x):
        return sum(x[as_index(row % 50)] * row for row in range(-10, 40))

    gradient, ops = ops_of_gradient(weighted, felloe.ones((50, 3)))
    assert gradient[:, 1].tolist() == [*range(40), *range(-10, 0)]
    assert ops.count("unslice") + ops.count("scatter_add") == 1


def test_slices_takes_and_whole_uses_of_one_tensor_add_up(device):
    def mixed(x):
        parts = [
            x[0],
            x[:, [1, 1]],
            x[[1]],
            x[::-1, None, 1:],
            x,
            x[:, felloe.tensor(0, device=device)],
            x[-1, -1],
        ]
        return sum(felloe.sum(part * part) for part in parts)

    x = felloe.tensor([[1.0, 2.0], [3.0, 4.0]], device=device)
    for slope in (derivative(mixed), felloe.function(derivative(mixed))):
        assert (slope(x) / (2 * x)).tolist() == [[3, 5], [3, 6]]
        assert derivative(slope)(x).tolist() == [[6, 10], [6, 12]]


@pytest.mark.parametrize("product", [lambda x, w: x @ w, lambda x, w: w @ x.mT])
def test_a_shared_weights_gradient_is_one_product(product):
    x = felloe.ones((5, 3, 4))
    gradient, ops = ops_of_gradient(lambda w: product(x, w), felloe.ones((4, 4)))
    assert gradient.tolist() == [[15] * 4] * 4 and "sum" not in ops


def test_the_gradient_of_a_product_with_zeros():
    x = felloe.tensor([[2.0, 3.0, 4.0], [2.0, 0.0, 4.0], [0.0, 0.0, 4.0]])
    assert derivative(lambda x: felloe.prod(x, 1))(x).tolist() == [[12, 8, 6], [0, 8, 0], [0, 0, 0]]
