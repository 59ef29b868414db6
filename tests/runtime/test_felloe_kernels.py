"""Sizes that reach each kernel's special paths: threads, packs, split rows, large tiles and BLAS."""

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
    import felloe, numpy as np
    np.seterr(all="ignore")
    for dtype, bits, wide in ((np.float32, np.uint32, np.float64), (np.float64, np.uint64, np.longdouble)):
        info = np.finfo(dtype)
        limits = np.log([info.max, info.smallest_normal, info.smallest_subnormal])
        x = np.concatenate([
            (np.arange(40_001, dtype=bits) * bits(np.iinfo(bits).max // 40_001)).view(dtype),
            np.linspace(-20, 20, 10_001, dtype=dtype),
            *(np.linspace(limit - 2, limit + 2, 1001, dtype=dtype) for limit in limits),
        ])
        for name in ("exp", "tanh", "log"):
            exact, actual = getattr(np, name)(x.astype(wide)), getattr(felloe, name)(x).numpy()
            rounded = exact.astype(dtype)
            finite = np.isfinite(rounded)
            np.testing.assert_array_equal(actual[~finite], rounded[~finite])
            worst = np.max(np.abs(actual - exact)[finite] / np.spacing(np.abs(rounded))[finite])
            assert worst <= 4, (name, dtype, worst)
    print(felloe.build_info()["cpu_instruction_set"])
"""


@pytest.mark.parametrize(("limit", "too_wide"), [("", "none"), ("avx2", "avx512"), ("sse2", "avx")])
def test_exp_tanh_and_log_are_within_four_ulp_on_each_instruction_set(limit, too_wide, run_python):
    instruction_set = run_python(ULP_CHECK, env={**os.environ, "FELLOE_CPU_LIMIT": limit})
    assert too_wide not in instruction_set


@pytest.mark.needs("blas")
def test_blas_is_loaded_by_the_first_large_product(run_python):
    run_python("""
        import felloe
        loaded = lambda: "libscipy_openblas" in open("/proc/self/maps").read()
        felloe.ones((2, 2)) @ felloe.ones((2, 2))
        assert not loaded()
        felloe.ones((64, 64)) @ felloe.ones((64, 64))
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
def test_children_forked_during_products_can_multiply(run_python):
    run_python("""
        import os, signal, threading, time, felloe
        a, stop = felloe.ones((200, 200)), threading.Event()

        def multiply():
            while not stop.is_set():
                a @ a

        threading.Thread(target=multiply).start()
        children = []
        for _ in range(20):
            children.append(os.fork())
            if children[-1] == 0:
                signal.alarm(60)
                os._exit(0 if felloe.all(a @ a == 200) else 1)
            time.sleep(0.0005)
        stop.set()
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 20
    """)
