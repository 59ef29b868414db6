import contextlib
import os

import pytest

from release_servers import Launcher

_CREDENTIAL_PREFIXES = ("AWS_", "TWINE_", "GH_", "FSSPEC_", "ACTIONS_")


@pytest.fixture(autouse=True)
def _away_from_this_project(tmp_path, monkeypatch):
    """No test may find this repository's destinations, or the credentials of whoever runs it."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for name in [name for name in os.environ if name.startswith(_CREDENTIAL_PREFIXES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.setenv("no_proxy", "127.0.0.1," + os.environ.get("no_proxy", ""))


@pytest.fixture(scope="session")
def launcher():
    with contextlib.closing(Launcher()) as started:
        yield started
