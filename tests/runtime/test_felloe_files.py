import collections
import io
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest

import felloe
from felloe import errors, fs

with_filesystem = pytest.mark.needs("filesystem")
CONTENT = bytes(range(100))


class Store:
    """The little of fsspec's interface that felloe uses, with a record of the reads."""

    protocol = "store"

    def __init__(self):
        self.files = {"store://a": CONTENT, "store://b": CONTENT[::-1]}
        self.reads = []
        self.before_read = lambda path, start: None

    def info(self, path):
        if path not in self.files:
            raise FileNotFoundError(path)
        return {"size": len(self.files[path]), "ETag": hash(self.files[path]), "atime": time.time()}

    def cat_file(self, path, start, end):
        self.reads.append((path[-1], start))
        self.before_read(path, start)
        return self.files[path][start:end]

    def pipe_file(self, path, content):
        self.files[path] = content


@pytest.fixture
def store():
    store = Store()
    fs.register_fsspec("store", store)
    yield store
    fs.unregister("store")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_the_layer_is_there_exactly_if_the_build_says_so(tmp_path):
    if felloe.build_info()["filesystem"]:
        assert "file" in fs.schemes()
    else:
        with pytest.raises(errors.UnimplementedError, match="FELLOE_FILESYSTEM=0"):
            felloe.save(tmp_path / "x.npy", 1)


@with_filesystem
def test_local_files(tmp_path):
    path = tmp_path / "données 1"
    fs.write(f"file://{path}", CONTENT)
    assert fs.stat(path).size == 100
    with fs.File(path) as file, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(file.read, range(110), [7] * 110)) == [CONTENT[at : at + 7] for at in range(110)]
        with pytest.raises(errors.InvalidArgumentError, match="offset -1"):
            file.read(-1, 1)
    with pytest.raises(ValueError, match="closed"):
        file.read(0, 1)
    with pytest.raises(FileNotFoundError, match="absent"):
        fs.File(tmp_path / "absent")
    with pytest.raises(errors.FailedPreconditionError, match="directory"):
        felloe.load(tmp_path)
    with pytest.raises(errors.NotFoundError, match=r"scheme 'nowhere'.*file"):
        fs.File("nowhere://x")


@with_filesystem
def test_writing_replaces_a_file_whole_and_keeps_its_links_and_mode(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.write_bytes(b"old")
    path.chmod(0o640)
    link.symlink_to(path)
    with fs.File(path) as before:
        fs.write(link, b"new")
        assert before.read(0, 9) == b"old"
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (True, b"new", 0o640)
    assert sorted(os.listdir(tmp_path)) == ["file", "link"]


@with_filesystem
@pytest.mark.parametrize("dtype", ["bool", "int32", "int64", "float32", "float64"])
def test_npy_files_are_exchanged_with_numpy(dtype, device, tmp_path):
    path = tmp_path / "x.npy"
    for shape in [(), (0, 2), (5,), (2, 3, 4)]:
        array = np.asarray(np.arange(np.prod(shape)).reshape(shape) % 3, dtype)
        felloe.save(path, felloe.tensor(array, device=device).T)
        np.testing.assert_array_equal(np.load(path), array.T, strict=True)
        for version, stored in (
            ((1, 0), array),
            ((2, 0), array.T),
            ((3, 0), array.astype(array.dtype.newbyteorder())),
        ):
            with path.open("wb") as file:
                np.lib.format.write_array(file, stored, version)
            np.testing.assert_array_equal(
                felloe.load(path, device).numpy(), stored.astype(dtype), strict=True
            )


@with_filesystem
@pytest.mark.parametrize("dtype", ["uint8", "float16", "U3", "O", "i4,f4"])
def test_npy_files_of_other_dtypes_are_unimplemented(dtype, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(2, dtype))
    with pytest.raises(errors.UnimplementedError, match=r"x\.npy.*dtype"):
        felloe.load(tmp_path / "x.npy")


@with_filesystem
def test_fuzzed_npy_files_never_crash(store):
    buffer = io.BytesIO()
    np.save(buffer, np.arange(6, dtype="float32").reshape(2, 3))
    content, random, outcomes = buffer.getvalue(), np.random.default_rng(0), collections.Counter()
    for length in range(len(content)):
        store.files["store://x"] = content[:length]
        with pytest.raises(errors.DataLossError, match="store://x"):
            felloe.load("store://x")
    pieces = [
        *(bytes([byte]) for byte in b"(){},:'\" -019>\0\xff"),
        b"",
        b"9" * 12,
        b"9" * 30,
        b"1," * 20,
        b"True",
        b"b1",
    ]
    for _ in range(3000):
        mutant = bytearray(content)
        for at in random.integers(75, size=random.integers(1, 3)):
            piece = pieces[random.integers(len(pieces))]
            mutant[at : at + random.choice([0, len(piece)])] = piece
        store.files["store://x"] = bytes(mutant)
        try:
            outcomes["loaded"] += felloe.load("store://x").numpy().nbytes <= len(mutant)
        except (errors.DataLossError, errors.UnimplementedError):
            outcomes["refused"] += 1
    assert outcomes["loaded"] > 50 and outcomes["refused"] > 1000


@with_filesystem
@pytest.mark.parametrize("scheme", ["memory", "scratch"])
def test_a_real_fsspec_filesystem(scheme):
    memory = fsspec.filesystem("memory")
    fs.register_fsspec(scheme, None if scheme == "memory" else memory)
    try:
        felloe.save(f"{scheme}://felloe/x.npy", [1.5, 2.5])
        assert np.load(io.BytesIO(memory.cat_file("/felloe/x.npy"))).tolist() == [1.5, 2.5]
        assert felloe.load(f"{scheme}://felloe/x.npy").tolist() == [1.5, 2.5]
        with pytest.raises(errors.NotFoundError):
            felloe.load(f"{scheme}://felloe/absent.npy")
        with pytest.raises(errors.AlreadyExistsError, match=scheme.upper()):
            fs.register_fsspec(scheme.upper(), memory)
    finally:
        fs.unregister(scheme)
        memory.rm("/felloe", recursive=True)


@with_filesystem
class TestBlockCache:
    @pytest.mark.parametrize(("block_size", "max_bytes"), [(1, 5), (16, 0), (25, 50), (1000, 1000)])
    def test_reads_are_right_from_many_threads(self, store, block_size, max_bytes):
        spans = np.random.default_rng(0).integers(0, 110, (200, 2)).tolist()
        with (
            fs.BlockCache("store", block_size=block_size, max_bytes=max_bytes) as cache,
            ThreadPoolExecutor(4) as pool,
        ):
            file = fs.File("store://a")
            assert list(pool.map(lambda span: file.read(*span), spans)) == [
                CONTENT[at : at + count] for at, count in spans
            ]
            assert cache.stats.bytes <= max_bytes
        assert file.read(90, 20) == CONTENT[90:]

    def test_the_least_recently_used_block_goes_first(self, store):
        with fs.BlockCache("store", block_size=10, max_bytes=20) as cache, fs.File("store://a") as file:
            for offset in (0, 10, 1, 20, 2, 11):
                file.read(offset, 1)
            assert [start for _, start in store.reads] == [0, 10, 20, 10]
            assert cache.stats == (20, 2, 2, 4)

    def test_readers_share_one_fetch_and_no_lock_is_held_during_it(self, store):
        proceed = threading.Event()
        store.before_read = lambda path, start: start == 0 and proceed.wait(60)
        with (
            fs.BlockCache("store", block_size=10) as cache,
            fs.File("store://a") as file,
            ThreadPoolExecutor(4) as pool,
        ):
            waiting = [pool.submit(file.read, offset, 1) for offset in range(4)]
            wait_until(lambda: cache.stats.hits == 3)
            assert file.read(50, 1) == CONTENT[50:51] and not any(read.done() for read in waiting)
            proceed.set()
            assert b"".join(read.result() for read in waiting) == CONTENT[:4]
        assert sorted(store.reads) == [("a", 0), ("a", 50)]

    def test_a_failed_fetch_is_not_cached(self, store):
        def fail_once(path, start):
            if len(store.reads) == 1:
                raise ConnectionError("try again")

        store.before_read = fail_once
        with fs.BlockCache("store") as cache, fs.File("store://a") as file:
            with pytest.raises(errors.UnavailableError, match="try again") as caught:
                file.read(0, 5)
            assert isinstance(caught.value.__cause__, ConnectionError) and cache.stats.blocks == 0
            assert file.read(0, 5) == CONTENT[:5]

    def test_a_changed_signature_drops_the_whole_file(self, store):
        with fs.BlockCache("store", block_size=10) as cache:
            for name in "aba":
                fs.File(f"store://{name}").read(0, 30)
            assert cache.stats.fetches == 6
            store.files["store://a"] = bytes(100)
            file = fs.File("store://a")
            assert cache.stats.blocks == 3 and file.read(0, 30) == bytes(30)
            fs.write("store://b", b"new")
            assert cache.stats.blocks == 3 and fs.File("store://b").read(0, 30) == b"new"

    def test_a_stale_block_drops_the_whole_file(self, store):
        now, reader = 0, threading.get_ident()
        # The pruning thread's time stands still, so that only reads notice the age.
        clock = lambda: now if threading.get_ident() == reader else 0  # noqa: E731
        with (
            fs.BlockCache("store", block_size=10, max_staleness=5, clock=clock) as cache,
            fs.File("store://a") as file,
        ):
            for now, offset, fetches, blocks in ((0, 0, 1, 1), (4, 10, 2, 2), (5, 0, 2, 2), (6, 0, 3, 1)):  # noqa: B007
                file.read(offset, 1)
                assert (cache.stats.fetches, cache.stats.blocks) == (fetches, blocks)

    def test_a_thread_prunes_stale_files_only_if_there_is_a_limit(self, store):
        def threads():
            return set(os.listdir("/proc/self/task"))

        now, before = [0], threads()
        with fs.BlockCache("store"):
            assert threads() <= before
        with fs.BlockCache("store", max_staleness=0.02, clock=lambda: now[0]) as cache:
            fs.File("store://a").read(0, 1)
            assert cache.stats.blocks == 1 and threads() - before
            now[0] = 1
            wait_until(lambda: cache.stats.blocks == 0)

    def test_a_clock_cannot_close_its_own_cache(self, store):
        refusals, caches = [], []

        def clock():
            for cache in caches:
                with pytest.raises(RuntimeError, match="inside a clock") as refusal:
                    cache.close()
                refusals.append(refusal)
            return 0

        with fs.BlockCache("store", max_staleness=1000, clock=clock) as opened:
            caches.append(opened)
            assert fs.File("store://a").read(0, 1) == CONTENT[:1]
        assert refusals

    def test_a_cache_left_open_does_not_hold_up_the_exit(self, run_python):
        script = """
            import time, felloe
            felloe.fs.BlockCache("file", max_staleness=1e-3, clock=time.time)
            print("end")
        """
        assert run_python(script) == "end\n"

    def test_bad_options(self, store):
        for options in ({"block_size": 0}, {"max_bytes": -1}, {"max_staleness": float("nan")}):
            with pytest.raises(errors.InvalidArgumentError):
                fs.BlockCache("store", **options)
        with fs.BlockCache("store"), pytest.raises(errors.AlreadyExistsError):
            fs.BlockCache("store")
