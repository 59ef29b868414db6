import os
import threading
import time

import pytest

from wheelyard.base import digests as digests_module
from wheelyard.base.digests import Digests
from wheelyard.store.cache import Cache
from wheelyard.store.entries import Product, Store
from wheelyard.store.keys import Key

KEY = Key("wheel", {"source": {"a.c": "1", "b.c": "1"}, "toolchain": "x"})


@pytest.fixture
def open_store(tmp_path):
    (tmp_path / "scratch").mkdir()
    return lambda **options: Store(tmp_path, tmp_path / "scratch", Digests(tmp_path / "digests"), **options)


def writing(text="made", keep=True):
    def produce(folder):
        (folder / "result").write_text(text)
        return Product({"text": text}, keep)

    return produce


def failing(folder):
    (folder / "result").write_text("half")
    raise RuntimeError


def test_a_result_is_made_once_and_a_miss_names_what_changed(open_store):
    assert open_store().obtain(KEY, "t", writing()).reason == "first run"
    found = open_store().obtain(KEY, "t", failing)
    assert (found.reason, found.data, (found.folder / "result").read_text()) == (
        None,
        {"text": "made"},
        "made",
    )

    changed = Key("wheel", {"source": {"a.c": "2", "c.c": "1"}, "toolchain": "y"})
    entry = open_store().obtain(changed, "t", writing())
    assert entry.reason == "source changed: a.c, b.c (gone), c.c (new); toolchain changed"
    assert entry.folder == found.folder  # stored by content


def test_a_failure_under_force_withdraws_the_earlier_pass(open_store):
    open_store().obtain(KEY, "t", writing())
    with pytest.raises(RuntimeError):
        open_store(force=True).obtain(KEY, "t", failing)
    assert open_store().obtain(KEY, "t", writing("again")).data == {"text": "again"}


def test_force_makes_a_shared_result_once_in_a_run(open_store):
    open_store().obtain(KEY, "t", writing())
    store = open_store(force=True)
    assert [store.obtain(KEY, owner, writing("new")).reason for owner in "ab"] == ["forced", None]


def test_a_result_that_is_not_to_be_kept_is_made_each_time(open_store):
    assert all(open_store().obtain(KEY, "t", writing(keep=False)).reason for _ in range(2))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("objects/*/result", lambda path: path.write_text("evil")),
        ("objects/*/result", lambda path: path.unlink()),
        ("results/*/*.json", lambda path: path.write_text("{")),
        ("results/*/*.json", lambda path: path.write_text(path.read_text().replace('"made"', '"evil"'))),
        (
            "results/*/*.json",
            lambda path: path.write_text(path.read_text().replace('"format":2', '"format":3')),
        ),
    ],
)
def test_a_damaged_entry_is_made_again(open_store, tmp_path, pattern, damage):
    open_store().obtain(KEY, "t", writing())
    damage(next(tmp_path.glob(pattern)))
    entry = open_store().obtain(KEY, "t", writing())
    assert entry.reason.startswith("its cache entry")
    assert (entry.folder / "result").read_text() == "made"
    assert open_store().obtain(KEY, "t", failing).reason is None


def test_a_tree_is_checked_by_its_files_sizes_and_times(open_store):
    def produce(folder):
        (folder / "tree/lib").mkdir(parents=True)
        (folder / "tree/lib/module.py").write_text("sound")
        return Product()

    entry = open_store().obtain(KEY, "t", produce)
    assert open_store().obtain(KEY, "t", failing).reason is None
    (entry.folder / "tree/lib/module.py").write_text("edited in place")
    assert open_store().obtain(KEY, "t", produce).reason == "its cache entry was damaged"


def test_runs_at_once_make_it_once(open_store):
    made, start = [], threading.Barrier(4)

    def produce(folder):
        made.append(folder)
        time.sleep(0.05)
        return writing()(folder)

    threads = [
        threading.Thread(target=lambda: (start.wait(), open_store().obtain(KEY, "t", produce)))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(made) == 1


def test_prune_goes_by_last_use_and_touches_nothing_foreign(open_store, tmp_path):
    old = open_store().obtain(Key("test", {}), "t", writing("old"))
    kept = open_store().obtain(KEY, "t", writing())
    for path in tmp_path.glob("results/*/*.json"):
        os.utime(path, (0, 0))
    open_store().obtain(KEY, "t", failing)
    (tmp_path / "thesis.txt").write_text("mine")
    cache = Cache(tmp_path, tmp_path)
    cache.remove_unused(30)
    assert (old.folder.exists(), kept.folder.exists()) == (False, True)
    cache.remove_all()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scratch", "thesis.txt"]


def test_a_digest_is_remembered_until_the_file_changes_even_with_its_old_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(digests_module, "_SETTLED_NANOSECONDS", -(10**9))
    path, first = tmp_path / "file", Digests(tmp_path / "digests")
    path.write_text("one")
    before, digest = path.stat(), first.of(path)
    first.save()
    with monkeypatch.context() as unread:
        unread.delattr(digests_module, "sha256_file")
        assert Digests(tmp_path / "digests").of(path) == digest
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Digests(tmp_path / "digests").of(path) != digest
