"""Sizes that reach each kernel's special paths: threads, packs, split rows, large tiles and BLAS."""

import itertools
import os

import numpy as np
import pytest

import felloe

random = np.random.default_rng(0)


@pytest.fixture
def threads():
    yield felloe.set_thread_count
    felloe.set_thread_count(0)


def test_elementwise_ops_at_every_alignment(device, threads):
    threads(3)
    array = random.normal(size=100_003).astype("float32")
    x = felloe.tensor(array, device=device)
    for offset in (0, 1):
        np.testing.assert_array_equal(
            (x[offset:] * 2 + x[offset:]).numpy(), array[offset:] * 2 + array[offset:]
        )
    grid = x[:100_000].reshape(250, 400)
    np.testing.assert_array_equal((grid.T - grid[:, 0]).numpy(), grid.numpy().T - grid.numpy()[:, 0])


@pytest.mark.parametrize(
    ("shape", "axis"), [((150_001,), 0), ((2, 40_000), 1), ((3000, 70), 0), ((9, 200, 5), 1)]
)
def test_long_reductions(shape, axis, device):
    array = random.integers(-1000, 1000, shape).astype("float32")
    x = felloe.tensor(array, device=device)
    for name in ("sum", "max", "argmax", "argmin"):
        np.testing.assert_array_equal(getattr(felloe, name)(x, axis).numpy(), getattr(np, name)(array, axis))


def test_the_first_nan_or_else_the_first_extreme_is_found(device):
    array = np.full((4, 3000), -np.inf, "float32")
    array[1, [700, 701, 2999]] = 5
    array[2, [10, 1500, 2000]] = 9, np.nan, np.nan
    array[3, 2999] = 0
    assert felloe.argmax(felloe.tensor(array, device=device), 1).tolist() == [0, 700, 1500, 2999]


def test_blas_products_are_shared_among_threads(threads):
    threads(6)
    for m, k, n in ((203, 190, 301), (3001, 1100, 1), (1, 1100, 3001)):
        a, b = (random.integers(-4, 5, shape).astype("float32") for shape in ((m, k), (k, n)))
        for x in (felloe.tensor(a), felloe.tensor(a.T).T):
            for y in (felloe.tensor(b), felloe.tensor(b.T).T):
                np.testing.assert_array_equal((x @ y).numpy(), a @ b)


def test_sums_are_accurate_and_do_not_depend_on_the_threads(threads):
    x = felloe.tensor(random.uniform(0, 1, 3_000_001), "float32")
    sums = set()
    for count in (1, 2, 5):
        threads(count)
        sums.add(felloe.sum(x).item())
    assert len(sums) == 1
    assert sums.pop() == pytest.approx(x.numpy().sum(dtype="float64"), rel=2e-7)


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_matmul_in_every_layout(dtype, device):
    a, b = (random.integers(-4, 5, shape).astype(dtype) for shape in ((2, 140, 37), (37, 270)))
    x, y = felloe.tensor(a, device=device), felloe.tensor(b, device=device)
    transposed_x, transposed_y = (felloe.tensor(each.mT.numpy(), device=device).mT for each in (x, y))
    for left, right in (
        (x, y),
        (transposed_x, transposed_y),
        (x[:, 1:, 2:], y[2:, 3:]),
        (x[:, :1], y[:, ::9]),
    ):
        np.testing.assert_array_equal((left @ right).numpy(), left.numpy() @ right.numpy())


ULP_CHECK = """
    import math
    import felloe, numpy as np
    np.seterr(all="ignore")

    def check(name, *operands):
        exact = getattr(np, name)(*(x.astype(wide) for x in operands))
        actual, rounded = getattr(felloe, name)(*operands).numpy(), exact.astype(dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite], err_msg=name)
        worst = np.max(np.abs(actual - exact)[finite] / np.spacing(np.abs(rounded))[finite])
        # The tangent is a quotient of two results.
        assert worst <= (8 if name == "tan" else 4), (name, dtype, worst)

    for dtype, bits, wide in ((np.float32, np.uint32, np.float64), (np.float64, np.uint64, np.longdouble)):
        info = np.finfo(dtype)
        limits = np.log([info.max, info.smallest_normal, info.smallest_subnormal])
        x = np.concatenate([
            (np.arange(40_001, dtype=bits) * bits(np.iinfo(bits).max // 40_001)).view(dtype),
            np.linspace(-20, 20, 10_001, dtype=dtype),
            np.linspace(-1.1, 1.1, 4001, dtype=dtype),
            1 + np.geomspace(1e-15, 1, 500, dtype=dtype),
            *(np.linspace(limit - 2, limit + 2, 1001, dtype=dtype) for limit in limits),
        ])
        for name in ("exp", "expm1", "log", "log1p", "log2", "log10"):
            check(name, x)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan"):
            check(name, x)
            check(name + "h", x)
        finite = x[np.abs(x) < 1e30]
        exact = np.array([math.erf(each) for each in finite.tolist()])
        erf_error = np.abs(felloe.erf(finite).numpy() - exact) / np.spacing(np.abs(exact).astype(dtype))
        exact = np.array([each * math.erfc(-each / math.sqrt(2)) / 2 for each in finite.tolist()])
        gelu = felloe.gelu(finite).numpy()
        gelu_error = np.abs(gelu - exact) / np.maximum(np.abs(exact), 1) / info.eps
        assert erf_error.max() <= 4 and gelu_error.max() <= 4, (dtype, erf_error.max(), gelu_error.max())
        random = np.random.default_rng(0)
        a = np.concatenate([np.exp(random.uniform(-9, 9, 50_000)), -random.uniform(0, 3, 9000)]).astype(dtype)
        b = np.concatenate([random.uniform(-9, 9, 40_000), random.integers(-70, 70, 19_000)]).astype(dtype)
        a[30_000:50_000] = random.uniform(0.5, 2, 20_000)
        for name in ("pow", "atan2"):
            check(name, a, b)
    print(felloe.build_info()["cpu_instruction_set"])
"""


@pytest.mark.parametrize(("limit", "too_wide"), [("", "none"), ("avx2", "avx512"), ("sse2", "avx")])
def test_real_functions_are_within_a_few_ulp_on_each_instruction_set(limit, too_wide, run_python):
    instruction_set = run_python(ULP_CHECK, env={**os.environ, "FELLOE_CPU_LIMIT": limit})
    assert too_wide not in instruction_set


@pytest.mark.needs("blas")
def test_blas_is_loaded_by_the_first_large_product(run_python):
    run_python("""
        import felloe
        loaded = lambda: "libscipy_openblas" in open("/proc/self/maps").read()
        felloe.ones((2, 2)) @ felloe.ones((2, 2))
        assert not loaded()
        felloe.ones((600, 64)) @ felloe.ones((64, 64))
        assert loaded()
    """)


@pytest.mark.needs("blas")
def test_more_threads_than_blas_has_buffers_for(run_python):
    run_python("""
        import felloe
        from concurrent.futures import ThreadPoolExecutor
        felloe.set_thread_count(256)
        a, b = felloe.ones((2048, 1024), "float32"), felloe.ones((400, 1024), "float32")
        with ThreadPoolExecutor(200) as callers:
            products = [a @ a.T, *callers.map(lambda _: b @ b.T[:, :200], range(200))]
        assert all(felloe.all(product == 1024) for product in products)
    """)


@pytest.mark.skipif("tsan" in os.environ.get("LD_PRELOAD", ""), reason="ThreadSanitizer cannot follow a fork")
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="its allocator can hang in a child")
@pytest.mark.skipif("QEMU_CPU" in os.environ, reason="qemu aborts a child that is forked among threads")
def test_children_forked_during_products_can_multiply(run_python):
    run_python("""
        import os, signal, threading, time, felloe
        a, stop = felloe.ones((200, 200)), threading.Event()

        def multiply():
            while not stop.is_set():
                a.T @ a

        threading.Thread(target=multiply).start()
        children = []
        for _ in range(20):
            children.append(os.fork())
            if children[-1] == 0:
                signal.alarm(60)
                os._exit(0 if felloe.all(a.T @ a == 200) else 1)
            time.sleep(0.0005)
        stop.set()
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 20
    """)


def layouts(array, device):
    """The same elements with their axes stored in each order, and then with gaps."""
    for order in itertools.permutations(range(array.ndim)):
        yield felloe.permute_dims(felloe.tensor(array.transpose(order), device=device), np.argsort(order))
    yield felloe.tensor(np.repeat(array, 2, -1), device=device)[..., ::2]
    yield felloe.tensor(np.concatenate([array, array], 1), device=device)[:, : array.shape[1]]


@pytest.mark.parametrize("shape", [(700, 3), (3, 700), (70, 530), (5, 37, 41), (4, 3, 2, 5)], ids=str)
@pytest.mark.parametrize("dtype", ["bool", "float32", "int64"])
def test_elementwise_ops_on_every_pair_of_layouts(shape, dtype, threads):
    threads(3)
    a, b = random.integers(0, 3, (2, *shape)).astype(dtype)
    for x, y in itertools.product(layouts(a, "cpu"), layouts(b, "cpu")):
        np.testing.assert_array_equal((x * y).numpy(), a * b)
    for x in layouts(a, "cpu"):
        for part in (b[0], b[..., :1], b[:, :1]):
            np.testing.assert_array_equal(felloe.where(x > part, x, part).numpy(), np.maximum(a, part))


def test_a_result_is_transposed_if_its_inputs_are():
    x = felloe.ones((3, 4))
    assert np.from_dlpack(x.T + x.T * 2).flags.f_contiguous
    assert np.from_dlpack(x.T + felloe.ones((4, 3))).flags.c_contiguous


@pytest.mark.parametrize("dtype", ["bool", "int32", "float32"])
def test_reductions_and_take_in_every_layout(dtype, device):
    array = random.integers(0, 9, (3, 4, 35)).astype(dtype)
    for x in layouts(array, device):
        for name, axis in itertools.product(("sum", "min"), [None, 0, 2, (0, 2), (0, 1)]):
            np.testing.assert_array_equal(
                getattr(felloe, name)(x, axis).numpy(), getattr(np, name)(array, axis)
            )
        np.testing.assert_allclose(felloe.mean(x, (0, 2)).numpy(), np.mean(array, (0, 2)), rtol=1e-6)
        for axis in range(3):
            np.testing.assert_array_equal(
                felloe.take(x, [2, -3], axis).numpy(), np.take(array, [2, -3], axis)
            )


def test_take_does_not_copy_its_table(device):
    table = felloe.broadcast_to(felloe.arange(6, device=device).reshape(2, 1, 3), (2**40, 2, 4, 3))
    assert table[[7, -1]][1, :, 2].tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64"])
def test_one_odd_element_is_found_anywhere_in_a_long_row(dtype):
    for place in (0, 63, 64, 8191, 8192, 299_999):
        for usual in (0, 1):
            array = np.full(300_000, usual, dtype)
            array[place] = not usual
            for name in ("sum", "max", "min", "any", "all", "argmax", "argmin"):
                assert getattr(felloe, name)(array).item() == getattr(np, name)(array)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division_by_a_scalar_is_exact(dtype):
    limits = np.iinfo(dtype)
    edges = {
        sign * 2**power + step for sign in (1, -1) for power in range(limits.bits) for step in (-1, 0, 1)
    }
    edges = np.array([edge for edge in edges if limits.min <= edge <= limits.max], dtype)
    array = np.concatenate([edges, random.integers(limits.min, limits.max, 300, dtype)])
    x = felloe.tensor(array)
    for divisor in [*array[:250], *np.arange(-12, 13, dtype=dtype)]:
        np.testing.assert_array_equal((x // int(divisor)).numpy(), array // divisor)
        np.testing.assert_array_equal((x % int(divisor)).numpy(), array % divisor)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("power", [-1, 0, 0.5, 1, 2, 3, -2.5])
def test_powers_by_a_scalar(power, device):
    array = np.array([np.nan, np.inf, -2, -0.0, 0, 1e-40, 0.3, 7], "float32")
    np.testing.assert_allclose(
        (felloe.tensor(array, device=device) ** power).numpy(), array**power, rtol=5e-7
    )


@pytest.mark.parametrize("side", [2, 4, 12])
def test_many_small_products(side, threads):
    threads(3)
    a, b = random.integers(-4, 5, (2, 3000, side, side)).astype("float32")
    np.testing.assert_array_equal((felloe.tensor(a).mT @ felloe.tensor(b)).numpy(), a.mT @ b)


@pytest.mark.parametrize(("m", "k", "n"), [(2, 2100, 3), (9, 1030, 70)])
def test_deep_matmul_with_a_small_output(m, k, n, device):
    a, b = (random.integers(-4, 5, shape).astype("float32") for shape in ((2, k, m), (2, k, n)))
    np.testing.assert_array_equal((felloe.tensor(a, device=device).mT @ b).numpy(), a.mT @ b)


@pytest.mark.parametrize("limit", ["", "avx2", "sse2"])
def test_products_whose_edges_cut_through_tiles(limit, run_python):
    script = """
        import felloe, itertools, numpy as np
        felloe.set_thread_count(3)
        random = np.random.default_rng(0)
        for dtype in ("bool", "int32", "int64", "float32", "float64"):
            for m, k, n in itertools.product((5, 13, 200), (3, 97, 200), (2, 17, 64, 131)):
                a, b = (random.integers(-9, 9, s) * (random.random(s) < 0.1) for s in ((m, k), (k, n)))
                a, b = a.astype(dtype), b.astype(dtype)
                np.testing.assert_array_equal(felloe.matmul(a, b).numpy(), a @ b, strict=True)
    """
    run_python(script, env={**os.environ, "FELLOE_CPU_LIMIT": limit})
