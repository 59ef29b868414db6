"""Properties of the frames and the listings that the harness and its agent exchange."""

import io
import posixpath

from hypothesis import given
from hypothesis import strategies as st

from wheelyard.engines.sandbox import _check_listing
from wheelyard.inside.messages.trees import FILE, FOLDER, LINK, Entry
from wheelyard.inside.messages.wire import BEAT, BLOCK, MESSAGE, Garbled, Wire

FRAMES = st.lists(st.tuples(st.sampled_from([MESSAGE, BLOCK, BEAT]), st.binary(max_size=200)), max_size=6)


def encode(frames, compression=1):
    stream = io.BytesIO()
    wire = Wire(bytes, stream.write)
    wire.compression = compression
    for frame in frames:
        wire.send(*frame)
    return stream.getvalue()


def decode(data, chunk=64):
    """Return the frames that come before the end of the stream, or before its first damage."""
    stream, frames = io.BytesIO(data), []
    wire = Wire(lambda: stream.read(chunk), print)
    try:
        while True:
            frames.append(wire.receive())
    except (EOFError, Garbled):
        return frames


@given(FRAMES, st.integers(1, 50), st.sampled_from([0, 1]))
def test_frames_arrive_as_they_were_sent_however_the_stream_is_cut_up(frames, chunk, compression):
    assert decode(encode(frames, compression), chunk) == frames


@given(FRAMES.filter(bool), st.integers(0))
def test_a_stream_that_ends_early_gives_only_whole_frames(frames, position):
    data = encode(frames)
    received = decode(data[: position % len(data)])
    assert len(received) < len(frames) and received == frames[: len(received)]


NAMES = st.lists(st.sampled_from(["a", "b", "..", ".", ""]), min_size=1, max_size=3).map("/".join)
ENTRIES = st.builds(Entry, NAMES, st.sampled_from([FILE, FOLDER, LINK]))


@given(
    st.lists(
        st.sampled_from([Entry("a", FOLDER), Entry("a", LINK), Entry("a/b", FILE)]) | ENTRIES, max_size=4
    )
)
def test_an_accepted_listing_stays_in_its_directory_and_writes_through_no_link(entries):
    try:
        _check_listing([Entry("", FOLDER), *entries])
    except Garbled:
        return
    folders = {"/top", *(f"/top/{entry.name}" for entry in entries if entry.kind == FOLDER)}
    paths = [entry.path_in("/top") for entry in entries]
    assert len(set(paths)) == len(paths)
    assert all(path == posixpath.normpath(path) and posixpath.dirname(path) in folders for path in paths)
