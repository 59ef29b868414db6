"""Masks, index arrays, scatter, padding and sorting, on seeded random cases against NumPy."""

import os

import numpy as np
import pytest

import felloe


def random_key(random, shape):
    """Returns a subscript of integers, slices, new axes, index arrays and masks."""
    key, axis = [], 0
    while axis < len(shape) and random.random() < 0.85:
        kind = random.integers(8)
        axes = min(random.integers(3), len(shape) - axis) if kind == 0 else int(kind != 1)
        if kind == 0:
            key.append(np.asarray(random.random(shape[axis : axis + axes]) < 0.5))
        elif kind == 1:
            key.append(None)
        elif kind == 2 and not any(item is ... for item in key):
            key.append(...)
            axes = len(shape) - axis - 1
        elif kind < 5:
            key.append(slice(None, None, int(random.choice([1, -1, 2]))))
        else:
            index = random.integers(-shape[axis], shape[axis], [(), (2,), (3, 1), (1,)][random.integers(4)])
            key.append(index if index.ndim else int(index))
        axis += axes
    return tuple(key)


def test_subscripts_agree_with_numpy(device):
    random, compared = np.random.default_rng(0), 0
    array = np.arange(120.0).reshape(5, 4, 3, 2).T[::-1]
    x = felloe.tensor(np.arange(120.0).reshape(5, 4, 3, 2), device=device).T[::-1]
    for _ in range(1500 if device.startswith("cpu") else 40):
        key = random_key(random, array.shape)
        ours = tuple(
            felloe.tensor(item, device=device) if isinstance(item, np.ndarray) else item for item in key
        )
        try:
            expected = array[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[ours]
            continue
        with felloe.GradientTape() as tape:
            tape.watch(x)
            actual = x[ours]
        np.testing.assert_array_equal(actual.numpy(), expected, strict=True, err_msg=str(key))
        counts = np.zeros(array.shape)
        np.add.at(counts, key, 1)
        np.testing.assert_array_equal(tape.gradient(actual, x).numpy(), counts, err_msg=str(key))
        compared += 1
    assert compared > 25


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64", "float32"])
def test_scatter_agrees_with_numpy(dtype, device):
    random = np.random.default_rng(0)
    for axis, index_shape in [(0, ()), (0, (7,)), (1, (2, 3)), (-1, (0,))]:
        x = (random.integers(-5, 5, (3, 4, 2)) * 2**28 + 1).astype(dtype)
        indices = random.integers(-x.shape[axis], x.shape[axis], index_shape)
        updates = random.integers(0, 3, np.take(x, indices, axis).shape).astype(dtype)
        key, replaced, added = (slice(None),) * (axis % 3) + (indices,), x.copy(), x.copy()
        replaced[key] = updates
        np.add.at(added, key, updates)
        for function, expected in ((felloe.scatter, replaced), (felloe.scatter_add, added)):
            actual = function(felloe.tensor(x, device=device), indices, updates, axis=axis)
            np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


def test_the_gradient_of_scatter_reaches_only_the_winning_updates():
    x, updates = felloe.zeros(3), felloe.ones(3)
    with felloe.GradientTape() as tape:
        tape.watch([x, updates])
        y = felloe.scatter(x, [0, 2, 0], updates) * [1, 10, 100]
    assert [each.tolist() for each in tape.gradient(y, [x, updates])] == [[0, 10, 0], [0, 100, 1]]
    for function in (felloe.scatter, felloe.scatter_add):
        with pytest.raises(IndexError, match="index 3 is out of range"):
            function(x, [3], 1)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad_agrees_with_numpy(mode):
    random = np.random.default_rng(0)
    options = {"constant_values": 7} if mode == "constant" else {}
    for _ in range(30):
        x = random.integers(0, 99, random.integers(1, 5, random.integers(1, 4))).astype("int32")
        for widths in (2, (0, 3), random.integers(0, 9, (x.ndim, 2))):
            expected = np.pad(x, widths, mode, **options)
            np.testing.assert_array_equal(
                felloe.pad(x, widths, mode, **options).numpy(), expected, strict=True
            )
    for widths in (-1, [(1, 1)] * 2, (1, 2, 3)):
        with pytest.raises(ValueError, match="pad: "):
            felloe.pad([1], widths, mode)


SORT_CHECK = """
    import numpy as np, felloe

    random = np.random.default_rng(0)
    felloe.set_thread_count(3)
    odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]
    makers = [
        lambda n: random.normal(size=n) * 1e3,
        lambda n: random.integers(-2, 3, n),
        lambda n: np.arange(n)[::-1] // 3,
        lambda n: np.full(n, -(2**63)),
        lambda n: random.integers(-(2**63), 2**63, n) >> random.integers(0, 64, n),
        lambda n: random.choice(odd, n),
        lambda n: np.concatenate([1 + random.integers(0, 99, n) * 2.0**-52, [-1e300]]),
    ]
    for make in makers:
        for length in [*range(1, 20), 31, 33, 64, 65, 127, 128, 129, 700, 6000]:
            for dtype in ("bool", "int32", "int64", "float32", "float64"):
                with np.errstate(all="ignore"):
                    x = make(length).astype(dtype)
                x, axis = (x.reshape(-1, 3), 0) if x.size % 3 == 0 else (x, -1)
                ordered = np.sort(x, axis, stable=True)
                assert felloe.sort(x, axis=axis).numpy().tobytes() == ordered.tobytes(), (length, dtype)
                assert felloe.argsort(x, axis=axis).tolist() == np.argsort(x, axis, stable=True).tolist()
                table = np.sort(x, None)
                for side in ("left", "right"):
                    found = felloe.searchsorted(table, x, side=side)
                    assert found.tolist() == np.searchsorted(table, x, side).tolist()
"""


@pytest.mark.parametrize("limit", ["", "sse2"])
def test_sorting_gives_the_bits_of_numpys_stable_sort(limit, run_python):
    run_python(SORT_CHECK, env={**os.environ, "FELLOE_CPU_LIMIT": limit})


def test_a_python_number_is_not_rounded_to_the_table_that_it_is_searched_in():
    table = felloe.tensor([0.1], "float32")
    assert felloe.searchsorted(table, 0.1, side="right").item() == 0
    assert felloe.searchsorted(felloe.tensor([1], "int32"), 2**40).item() == 1
