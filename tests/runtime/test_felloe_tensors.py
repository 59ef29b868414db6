import copy
import gc
import itertools
import operator
import os
import pickle
import re
import types
import weakref

import numpy as np
import pytest

import felloe
from felloe import errors

DTYPES = ["bool", "int32", "int64", "float32", "float64"]


def same(actual, expected):
    np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    "data",
    [
        1,
        2.5,
        True,
        [],
        [[], []],
        [1, 2.0],
        [[True, 2]],
        ((1, 2), [3, 4]),
        range(3),
        np.float32(2),
        np.float64(2),
        np.int32(7),
        np.bool_(True),
        [np.float32(1), np.float32(2)],
        [np.arange(2), np.arange(2)],
        np.arange(24.0).reshape(2, 3, 4).T[::-1],
        np.zeros((0, 3), "int32"),
        np.array(5),
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_becomes_what_numpy_makes_of_it(data, device):
    same(felloe.tensor(data, device=device), np.array(data))
    assert felloe.tensor(data, device=device).tolist() == np.array(data).tolist()
    for dtype in DTYPES:
        same(felloe.tensor(data, dtype, device), np.array(data, dtype))


def test_other_dtypes_and_byte_orders_are_converted_only_when_that_is_clear():
    same(felloe.tensor(np.arange(3, dtype=">f4")), np.arange(3, dtype="float32"))
    same(felloe.tensor(np.arange(3, dtype="uint8"), "int32"), np.arange(3, dtype="int32"))
    same(felloe.tensor(np.array([0, 2], "uint8").view(bool)).astype(int), np.array([0, 1]))
    with pytest.raises(TypeError, match=r"uint8.*pass dtype="):
        felloe.tensor(np.arange(3, dtype="uint8"))


def test_a_tensor_does_not_change_with_the_array_that_it_came_from_or_went_to():
    array = np.zeros(3)
    x = felloe.tensor(array)
    array[0] = x.numpy()[1] = 1
    same(x, np.zeros(3))


def test_dtypes_are_understood_by_numpy():
    x = felloe.tensor([1], np.float32)
    assert x.dtype is felloe.float32
    assert x.dtype == np.float32 and x.dtype == "float32" and x.dtype != np.float64
    assert np.zeros(1, x.dtype).dtype == x.dtype


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "eq", "ne", "lt", "le", "gt", "ge"]
)
def test_operators_treat_numbers_and_arrays_as_numpy_does(name, device):
    apply = getattr(operator, name)
    oracle = np.power if name == "pow" else apply  # before NumPy 2.3, `** 2` skips type promotion
    for dtype in DTYPES[1:]:
        array = np.array([1, 2, 5], dtype)
        for other in (2, 2.5, True, np.float64(2), np.int64(2), np.array([1, 2, 4], "float32"), [3, 2, 1]):
            x = felloe.tensor(array, device=device)
            for actual, expected in (
                (apply(x, other), oracle(array, other)),
                (apply(other, x), oracle(other, array)),
            ):
                assert actual.dtype == expected.dtype
                np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-6)


def test_the_remaining_operators():
    x, flags = felloe.tensor([[1, -2], [3, 4]]), felloe.tensor([True, False])
    assert (-x).tolist() == [[-1, 2], [-3, -4]] and abs(x).tolist() == [[1, 2], [3, 4]]
    assert (x @ x.T).tolist() == [[5, -5], [-5, 25]] and ([1, 1] @ x).tolist() == [4, 2]
    assert [
        (~flags).tolist(),
        (flags & True).tolist(),
        (False | flags).tolist(),
        (flags ^ flags).tolist(),
    ] == [
        [False, True],
        [True, False],
        [True, False],
        [False, False],
    ]
    assert (x == None) is False  # noqa: E711
    bits = np.array([12, -7, 0], "int32")
    for combine in (operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift):
        same(combine(~felloe.tensor(bits), 3), combine(~bits, 3))
    with pytest.raises(ValueError, match="not defined for float64"):
        felloe.tensor(1.0) & True


def test_large_python_integers_compare_but_do_not_wrap():
    x = felloe.tensor([1], "int32")
    assert (x < 2**40).item() and (x > -(2**70)).item() and (x / 2**40).item() == 2.0**-40
    with pytest.raises(OverflowError, match="1099511627776 is out of range for int32"):
        x + 2**40


def test_where_gives_numbers_the_dtype_of_the_other_branch():
    same(felloe.where([True, False], felloe.tensor([1, 2], "float32"), 0), np.array([1, 0], "float32"))
    same(felloe.where(felloe.tensor([True, False]), 1, 0.5), np.array([1, 0.5]))


@pytest.mark.parametrize(
    "key",
    [
        1,
        -1,
        (),
        ...,
        None,
        np.s_[1:],
        np.s_[::-1],
        np.s_[-9::-1],
        np.s_[5:1],
        np.s_[:: 10**30],
        np.s_[..., -2],
        np.s_[0, None, 1:, ::2],
        np.s_[1, 2, 3],
        np.s_[[1, 0, -1]],
        np.s_[:, np.array([[0], [2]])],
        np.s_[1, [2, 0]],
        np.s_[..., []],
        np.s_[[1, 0], :, 2],
        np.s_[1, 0, ..., [3]],
        np.s_[[[0], [-1]], [2, 0, 1]],
        np.s_[[1, 0], -1, [3, 3]],
        np.int64(1),
        np.s_[:, 2:0:-1, None],
    ],
    ids=str,
)
def test_subscripts(key, device):
    array = np.arange(24).reshape(2, 3, 4)
    same(felloe.tensor(array, device=device)[key], np.asarray(array[key]))


def test_views_of_views_reshape_correctly(device):
    array = np.arange(120).reshape(2, 3, 4, 5)
    for view in (lambda x: x[:, ::2], lambda x: x.T, lambda x: x[..., None, ::-1], lambda x: x[:1, :, 1:2]):
        for shape in [(-1,), (1, -1, 1), (-1, 5), (5, 1, -1), view(array).shape[::-1]]:
            same(view(felloe.tensor(array, device=device)).reshape(shape), view(array).reshape(shape))


def test_conveniences():
    x = felloe.tensor([[1, 2], [3, 4]], "float32")
    assert [row.tolist() for row in x] == [[1, 2], [3, 4]]
    assert (len(x), x.ndim, x.size, float(x[1, 0]), f"{x[0, 1]:.1f}") == (2, 2, 4, 3.0, "2.0")
    assert "ab"[felloe.tensor(1)] == "b"
    assert repr(x / 10) == "Tensor([[0.1, 0.2], [0.3, 0.4]], shape=(2, 2), dtype=float32, device=cpu:0)"
    for twin in (pickle.loads(pickle.dumps(x.T)), copy.deepcopy(x.T), x.mT):
        same(twin, x.numpy().T)
    same(felloe.stack([x, x], -1), np.stack([x.numpy()] * 2, -1))
    same(felloe.concat([x, x], axis=None), np.tile(x.numpy().ravel(), 2))
    same(felloe.take(x, [3, 0]), np.array([4, 1], "float32"))
    same(felloe.ones_like(x) + felloe.zeros(2, "float32"), np.ones((2, 2), "float32"))
    same(felloe.sum(x, keepdims=True), np.array([[10]], "float32"))


@pytest.mark.parametrize("bounds", [(4,), (0,), (2, 9, 3), (5, 0, -2), (3, 1), (0, 1, 0.25), (2.5,)])
def test_arange(bounds):
    same(felloe.arange(*bounds), np.arange(*bounds))


@pytest.mark.parametrize("dtype", [None, "int32", "float32"])
def test_arange_rounds_as_numpy_does(dtype):
    for start, stop, step in itertools.product((0, -0.7, 1), (0.9, 1.1, 1.3, 7, -2.1), (0.1, 0.3, 2, -0.7)):
        same(felloe.arange(start, stop, step, dtype=dtype), np.arange(start, stop, step, dtype=dtype))


def test_arange_takes_any_real_number(device):
    for step in (np.float32(0.5), np.float64(0.5), np.array(0.5), felloe.tensor(0.5)):
        assert felloe.arange(np.int32(1), 3, step, device=device).tolist() == [1, 1.5, 2, 2.5]
    assert felloe.arange(2**62, 2**62 + 2).tolist() == [2**62, 2**62 + 1]
    assert felloe.arange(0, 1, np.inf).tolist() == [0]
    assert felloe.arange(2**31 - 1, 2**31, dtype="int32").tolist() == [2**31 - 1]
    with pytest.raises(ValueError, match="cannot count from 0 to inf"):
        felloe.arange(np.inf)
    with pytest.raises(TypeError, match="'3' is not a real number"):
        felloe.arange("3")


def test_the_repr_of_a_large_tensor_shows_its_ends(device):
    x = felloe.arange(1000, device=device)
    assert repr(x).startswith("Tensor([0, 1, 2, ..., 997, 998, 999], shape=(1000,)")
    assert "[[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], ..., [988," in repr(x.reshape(-1, 4))
    huge = repr(felloe.broadcast_to(x[7], (3,) * 16))
    assert "7, ..." in huge and len(huge) < 2000
    assert felloe.function(lambda: repr(x))() == repr(x)


@felloe.function
def doubled(x):
    return 2 * x


def test_the_public_objects_can_be_pickled():
    def through_pickle(thing):
        return pickle.loads(pickle.dumps(thing))

    for name in [*felloe.__all__, "doubled"]:
        thing = doubled if name == "doubled" else getattr(felloe, name)
        if callable(thing) or isinstance(thing, felloe.DType):
            assert through_pickle(thing) is thing
    x = felloe.tensor([1.0, -2.0])
    assert through_pickle(felloe.function(felloe.abs))(x).tolist() == [1, 2]
    assert through_pickle(doubled.graph(x))(x).tolist() == [2, -4]
    assert through_pickle(felloe.op_table()["negative"]).apply([x]).tolist() == [-1, 2]
    assert through_pickle(felloe.devices()[0]).type == "CPU"
    assert through_pickle(errors.NotFoundError("gone")).args == ("gone",)


def endless_list():
    items = []
    items.append(items)
    return items


X = felloe.ones((2, 3))
BAD_CALLS = [
    (lambda: X + felloe.ones(4), ValueError, "add: shapes (2, 3) and (4,) do not broadcast"),
    (lambda: X @ X, ValueError, "matmul: shapes (2, 3) and (2, 3) do not align"),
    (lambda: X @ 2, ValueError, "matmul: shapes (2, 3) and () must both have an axis"),
    (lambda: felloe.sum(X, axis=2), ValueError, "sum: axis 2 is out of range for shape (2, 3)"),
    (lambda: felloe.sum(X, axis=(1, -1)), ValueError, "sum: axes (1, -1) name axis 1 twice"),
    (lambda: felloe.sum(X, axis=1.5), TypeError, "sum: axes and lengths must be 64-bit integers"),
    (lambda: felloe.sum(X, axis=2**70), OverflowError, "sum: axes and lengths must be 64-bit integers"),
    (lambda: felloe.max(X[:0], axis=0), ValueError, "max: axis 0 of shape (0, 3) has no elements"),
    (lambda: felloe.softmax(1.0), ValueError, "softmax: axis -1 is out of range for shape ()"),
    (lambda: X.reshape(4), ValueError, "reshape: cannot give shape (4,) to the 6 elements of shape (2, 3)"),
    (lambda: X.reshape(-1, -1), ValueError, "reshape: shape (-1, -1) has more than one -1"),
    (lambda: X[:0].reshape(0, -1), ValueError, "reshape: cannot give shape (0, -1)"),
    (lambda: felloe.permute_dims(X, (0, 0)), ValueError, "transpose: axes (0, 0) are not a permutation"),
    (
        lambda: felloe.broadcast_to(X, (3,)),
        ValueError,
        "broadcast_to: shape (2, 3) does not broadcast to (3,)",
    ),
    (
        lambda: felloe.concat([X, X.T]),
        ValueError,
        "concat: shapes (2, 3) and (3, 2) must differ only along axis 0",
    ),
    (lambda: felloe.concat([]), ValueError, "concat: needs at least one input"),
    (
        lambda: felloe.take(X, [3], axis=1),
        IndexError,
        "take: index 3 is out of range for axis 1 of shape (2, 3)",
    ),
    (lambda: felloe.take(X, [0.5]), ValueError, "take: indices must be integers, not float64"),
    (lambda: felloe.tensor(2) ** -1, ValueError, "pow: an integer cannot be raised to the negative power -1"),
    (lambda: X[2], IndexError, "index: 2 is out of range for axis 0 of shape (2, 3)"),
    (lambda: X[0, 0, 0], IndexError, "index: 3 indices are too many for shape (2, 3)"),
    (lambda: X[[True, False, True]], IndexError, "a mask of shape (3,) does not match shape (2, 3)"),
    (lambda: X[1.5], TypeError, "index: 1.5 is not an integer"),
    (lambda: bool(X), ValueError, "not shape (2, 3)"),
    (lambda: felloe.zeros((-1,)), ValueError, "shape (-1,) has a negative length"),
    (lambda: felloe.zeros((2**40, 2**40)), ValueError, "its size overflows"),
    (lambda: felloe.zeros((2**40, 0, 2**40)), ValueError, "its size overflows"),
    (lambda: felloe.zeros(2**55), MemoryError, "cannot allocate 288230376151711744 bytes"),
    (lambda: felloe.zeros((1,) * 17), ValueError, "at most 16 axes, not 17"),
    (lambda: felloe.tensor([[1], [1, 2]]), ValueError, "ragged"),
    (lambda: felloe.tensor([1, [2]]), ValueError, "ragged"),
    (lambda: felloe.tensor(endless_list()), ValueError, "at most 16 axes"),
    (lambda: felloe.tensor("1"), TypeError, "cannot make a tensor of str"),
    (lambda: felloe.tensor([None]), TypeError, "dtype object"),
    (lambda: felloe.tensor([2**63]), OverflowError, "out of range for int64"),
    (lambda: felloe.tensor(1, "float16"), TypeError, "'float16' is none of"),
    (lambda: felloe.Tensor(), TypeError, "felloe.tensor"),
    (lambda: felloe.Tensor.__new__(felloe.Tensor), TypeError, "felloe.tensor"),
]


@pytest.mark.parametrize(("call", "kind", "message"), BAD_CALLS, ids=[message for *_, message in BAD_CALLS])
def test_bad_arguments_name_the_op_and_the_values(call, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        call()


def test_no_operands_or_attributes_crash_an_op():
    random = np.random.default_rng(0)
    numbers = [0, 0, 1, 1, 2, 3, -1, -2, 17, 2**61, 2**63 - 1, -(2**63)]
    shapes = [(), (0,), (3,), (2, 3), (3, 1, 0), (1,) * 16]
    tensors = [felloe.ones(shape, dtype).T for shape in shapes for dtype in ("bool", "int32", "float32")]
    succeeded = 0
    for op in felloe.op_table().values():
        for _ in range(150):
            count = op.input_count if op.input_count > 0 and random.random() < 0.9 else random.integers(4)
            operands = [tensors[index] for index in random.integers(len(tensors), size=count)]
            attributes = [
                numbers[index]
                for index in random.integers(len(numbers), size=random.choice([0, 0, 1, 1, 2, 3, 4, 6]))
            ]
            try:
                result = op.apply(operands, attributes)
            except felloe.FelloeError as error:
                assert str(error).startswith(f"{op.name}: ")
            else:
                succeeded += result.numpy().shape == result.shape
    assert succeeded > 1000


@pytest.mark.skipif("tsan" in os.environ.get("LD_PRELOAD", ""), reason="its shadow of 2 GB is too large")
def test_sizes_past_two_to_the_31():
    rows, columns = 2**15 + 1, 2**16
    hit = felloe.logical_and(felloe.tensor(np.arange(rows) == rows - 1)[:, None], np.arange(columns) == 5)
    flat, position = hit.reshape(-1), 2**31 + 5
    assert flat.size > 2**31
    assert flat[position - 1 : position + 2].tolist() == [False, True, False]
    assert felloe.take(flat, [position, position - 2**31]).tolist() == [True, False]
    assert felloe.sum(flat).item() == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_shares_memory_both_ways(dtype):
    array = np.zeros((4, 6), dtype)[::-1, 1::2]
    x = felloe.from_dlpack(array)
    array[1, 2] = 1
    same(x, array)
    back = np.from_dlpack(x.T)
    assert np.shares_memory(back, array) and back.strides == array.T.strides
    assert not np.shares_memory(np.from_dlpack(felloe.from_dlpack(array, copy=True)), array)


def test_dlpack_keeps_the_owner_alive_for_exactly_as_long_as_needed():
    array = np.arange(5.0)
    owner = weakref.ref(array)
    view = felloe.from_dlpack(array)[1:]
    unused_capsules = [view.__dlpack__(), view.__dlpack__(max_version=(1, 0))]
    del array, view
    assert owner() is not None
    del unused_capsules
    gc.collect()
    assert owner() is None


def test_dlpack_round_trips_in_its_unversioned_form(device):
    class Old:
        def __dlpack__(self):
            return felloe.tensor([1, 2], device=device).__dlpack__()

    x = felloe.from_dlpack(Old())
    assert (x + x).tolist() == [2, 4] and x.device == felloe.tensor(0, device=device).device


def test_dlpack_exports_are_read_only_or_copies():
    x = felloe.ones(2)
    assert not np.from_dlpack(x[1:]).flags.writeable
    np.from_dlpack(x, copy=True)[:] = 5
    unversioned = felloe.from_dlpack(types.SimpleNamespace(__dlpack__=lambda: x.__dlpack__()))
    assert x.tolist() == [1, 1] and not np.shares_memory(np.from_dlpack(unversioned), np.from_dlpack(x))
    with pytest.raises(BufferError):
        x.__dlpack__(copy=False)
    with pytest.raises(errors.UnimplementedError, match="16 bits"):
        felloe.from_dlpack(np.zeros(1, "float16"))


@pytest.mark.parametrize(("device_type", "options"), [(1, {}), (2, {"stream": 1}), (10, {"stream": 0})])
def test_from_dlpack_asks_a_gpu_producer_to_order_its_work(device_type, options):
    class Producer:
        def __dlpack_device__(self):
            return device_type, 0

        def __dlpack__(self, *, max_version, **given):
            assert given == options
            return np.arange(2).__dlpack__(max_version=max_version)

    assert felloe.from_dlpack(Producer()).tolist() == [0, 1]
