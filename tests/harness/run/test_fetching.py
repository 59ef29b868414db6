"""Downloads are fetched with the machine's network settings, and unpacked within their directory."""

import functools
import hashlib
import http.server
import io
import os
import ssl
import tarfile
import tempfile
from pathlib import Path

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from release_servers import serving
from subjects import git, lay_out
from wheelyard.base.errors import UnusableEnvironment, WheelyardError
from wheelyard.base.logs import Redactor, StepLog
from wheelyard.config.downloads import Component
from wheelyard.engines.network import read_network_settings
from wheelyard.inside.step_programs import archives
from wheelyard.inside.step_programs.common import StepError
from wheelyard.run.steps import downloads
from wheelyard.run.steps.sandbox import StepSandbox


@pytest.fixture
def secure_site(tmp_path, monkeypatch):
    """A file and a repository behind TLS, with a certificate that nothing trusts yet."""
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = lay_out(tmp_path / "site", {"file": "content"})
    for command in (["init"], ["add", "."], ["commit", "-m", "One"], ["update-server-info"]):
        git(site, *command)
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with serving(server) as address:
        address = address.replace("http:", "https:")
        yield {
            "file": Component("file", "a", "", f"{address}/file", hashlib.sha256(b"content").hexdigest()),
            "git": Component("git", "a", git(site, "rev-parse", "HEAD"), f"{address}/.git"),
        }


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "PIP_CERT"])
@pytest.mark.parametrize("kind", ["file", "git"])
def test_a_download_trusts_the_machines_certificates(secure_site, tmp_path, monkeypatch, kind, variable):
    def fetch():
        inputs = downloads.DownloadInputs(
            wanted=secure_site[kind], network=read_network_settings(), offline=False
        )
        log = StepLog(tmp_path / "log", Redactor({}))
        return downloads.DOWNLOAD.produce(
            inputs, StepSandbox(log, Path(tempfile.mkdtemp(dir=tmp_path)), None)
        )

    with pytest.raises(UnusableEnvironment if kind == "file" else WheelyardError, match="could not"):
        fetch()
    monkeypatch.setenv(variable, str(tmp_path / "authority.pem"))
    assert (fetch().tree.path / "file").read_text() == "content"


def unpack(folder, members):
    """Each member is a name, a type, and a content or the target of a link."""
    with tarfile.open(folder / "archive", "w") as archive:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind, 0o4777
            if kind == tarfile.REGTYPE:
                member.size = len(text)
            else:
                member.linkname = text
            archive.addfile(member, io.BytesIO(text.encode()))
    return archives.unpack("a", folder / "archive", folder / "files")


def test_an_archive_is_unpacked_on_a_python_whose_tarfile_has_no_filters(tmp_path, monkeypatch):
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda self, path=".", members=None: None)
    members = [
        ("top/soft", tarfile.SYMTYPE, "a/file"),
        ("top/a/file", tarfile.REGTYPE, "text"),
        ("top/hard", tarfile.LNKTYPE, "top/a/file"),
    ]
    top = unpack(tmp_path, members)
    assert [(top / name).read_text() for name in ("a/file", "soft", "hard")] == ["text"] * 3
    assert (top / "a/file").stat().st_mode & 0o7777 == 0o755


PATHS = st.lists(st.sampled_from(["a", "b", "..", "."]), min_size=1, max_size=3).map("/".join)
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE])


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.tuples(PATHS, KINDS, PATHS), min_size=1, max_size=4))
def test_an_archive_stays_in_its_directory_or_is_refused(members):
    with tempfile.TemporaryDirectory() as top:
        folder = Path(top, "1/2/3").resolve()
        folder.mkdir(parents=True)
        try:
            unpack(folder, members)
        except StepError as error:
            assert "cannot be unpacked" in str(error)
        else:
            for parent, folders, files in os.walk(folder / "files"):
                for name in folders + files:
                    assert Path(os.path.realpath(f"{parent}/{name}")).is_relative_to(folder / "files")
        outside = [os.listdir(each) for each in list(folder.parents)[:3]]
        assert (sorted(os.listdir(folder)), outside) == (["archive", "files"], [["3"], ["2"], ["1"]])
