from types import SimpleNamespace

import pytest

from github_issues import REPOSITORY, TOKEN, FakeGitHub
from wheelyard.cli.main import main


@pytest.fixture
def github(monkeypatch, tmp_path):
    server = FakeGitHub()
    monkeypatch.setenv("GITHUB_API_URL", server.url)
    monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("wheelyard.triage.client.Clock", lambda: server.clock)
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    yield server
    server.close()


@pytest.fixture
def stale(github, capsys, tmp_path):
    """Runs the command, and forgets the requests of earlier runs."""

    def run(*words, settings=None, code=0):
        if settings is not None:
            (tmp_path / "wheelyard.toml").write_text(settings, encoding="utf-8")
        github.requests.clear()
        found = main(["stale", *words])
        printed = capsys.readouterr()
        assert found == code, printed.out + printed.err
        return SimpleNamespace(out=printed.out, err=printed.err)

    return run
