import base64
import gzip
import io
import json
import tarfile
import zipfile
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelyard.base.secrets import LeakedSecret, SecretScanner

VALUE = 'invented "value"/\\é-123456'
SCANNER = SecretScanner({"TOKEN": VALUE, "FLAG": "true", "EMPTY": ""})


def as_zip(content):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("inner"), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def as_tar(content, mode="w:gz"):
    packed, member = io.BytesIO(), tarfile.TarInfo("inner")
    member.size = len(content)
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture(scope="module")
def leaks(tmp_path_factory):
    path = tmp_path_factory.mktemp("secrets") / "file"

    def scan(content):
        path.write_bytes(content)
        try:
            SCANNER.check_file(path)
        except LeakedSecret as error:
            assert VALUE not in error.cause
            return error.cause
        return None

    return scan


wrappers = st.lists(
    st.sampled_from(
        [as_zip, as_tar, gzip.compress, lambda data: as_tar(data, "w"), lambda data: as_tar(data, "w:xz")]
    ),
    max_size=3,
)
spellings = st.sampled_from(
    [
        lambda text: text.encode(),
        lambda text: repr(text).encode(),
        lambda text: json.dumps(text).encode(),
        lambda text: quote(text, safe="").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: base64.b64encode(text.encode()),
    ]
)


@settings(max_examples=60)
@given(st.text("abc=", max_size=5), spellings, wrappers)
def test_a_value_is_found_however_it_is_spelled_and_packed(leaks, before, spell, wrappers):
    for middle, is_leak in ((VALUE, True), ("true", False)):
        content = spell(f"{before}{middle};")
        for wrap in wrappers:
            content = wrap(content)
        assert bool(leaks(content)) == is_leak


@pytest.mark.parametrize("offset", [500, (1 << 20) + 505])
def test_a_value_is_found_across_two_reads(leaks, offset):
    assert "TOKEN" in leaks(b"x" * offset + VALUE.encode())


def test_the_message_names_the_member(leaks):
    assert leaks(as_tar(as_zip(VALUE.encode()))).startswith("inner in inner in file contains")


@given(st.sampled_from([as_zip(b"a" * 999), as_tar(b"a" * 999), gzip.compress(b"a" * 999)]), st.data())
def test_a_damaged_archive_is_searched_as_plain_bytes(leaks, archive, data):
    at = data.draw(st.integers(4, len(archive) - 1))
    assert leaks(archive[:at] + VALUE.encode() + archive[at + data.draw(st.integers(0, 40)) :])
