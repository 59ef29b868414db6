import io
import random
import zipfile
import zlib

from wheelyard.inside.wheelyard_steps import deflate_cache


def pack(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def test_an_archive_has_the_same_bytes_from_an_empty_a_filled_and_a_damaged_cache(tmp_path, monkeypatch):
    members = {"small": b"text", "empty": b"", "large": bytes(random.Random(1).choices(b"abcd", k=1_200_000))}
    plain, real, calls = pack(members), zlib.compressobj, []
    monkeypatch.setattr(zlib, "compressobj", lambda *options: calls.append(options) or real(*options))
    deflate_cache.install(tmp_path / "kept")

    assert (pack(members), len(calls)) == (plain, 3)
    assert (pack(members), len(calls)) == (plain, 5)
    (entry,) = (tmp_path / "kept").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert (pack(members), len(calls)) == (plain, 8)
