"""The remote cache gets the compiler caches' entries that one build used, and no others."""

import tarfile

import pytest

from subjects import lay_out
from wheelyard.store import compiled
from wheelyard.store.shared import LAYOUT, SharedStore

OWN, OTHER = "ab" + "1" * 38, "ab" + "2" * 38


def entries(key):
    return {f"a/b/{key[2:]}": key, f"cython/{key}c": key, f"rust/0/a/b/{key}f": key}


def build(store, cache, error=None):
    """Another project fills the same caches meanwhile."""
    journal = cache / "tmp/journal"
    with compiled.carried(store, "subject", cache, journal, cache.parent) as took:
        lay_out(cache, entries(OWN) | entries(OTHER))
        if journal.exists():
            logs = {
                "ccache.log": f"[now 1] Stored {OWN} in local storage (path)\n[now 1] Removing {OTHER}\n",
                "cython.log": f"{OWN}c\n",
                "sccache.log": f"[now DEBUG] [crate]: Hash key: {OWN}f\n",
            }
            lay_out(journal, logs)
        if error:
            raise error
    assert not journal.exists()
    return took


@pytest.mark.parametrize("error", [None, TimeoutError])
def test_only_the_builds_own_entries_are_given_even_if_it_fails(tmp_path, error):
    try:
        build(SharedStore(str(tmp_path / "store"), print, writes=True), tmp_path / "cache", error)
    except TimeoutError:
        assert error
    (blob,) = (tmp_path / "store" / LAYOUT / "blobs").iterdir()
    with tarfile.open(blob) as archive:
        assert set(archive.getnames()) == set(entries(OWN))


def test_a_build_is_told_of_entries_that_came_from_the_store_now_or_earlier(tmp_path):
    writer, reader = (SharedStore(str(tmp_path / "store"), print, writes=each) for each in (True, False))
    assert [build(writer, tmp_path / "first") for _ in range(2)] == [False, False]
    assert [build(reader, tmp_path / "second") for _ in range(2)] == [True, True]
