import os

import pytest

from style_repository import StyleRepository


@pytest.fixture(scope="session")
def style_cache(tmp_path_factory):
    """Shared, so that each real tool is fetched once."""
    return tmp_path_factory.mktemp("style-cache")


@pytest.fixture
def repository(tmp_path, monkeypatch, capfd, style_cache):
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(style_cache))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
    root = tmp_path / "a repo"
    root.mkdir()
    monkeypatch.chdir(root)
    made = StyleRepository(root, capfd)
    made.git("init", "--quiet", "--initial-branch=main")
    made.commit({"LICENSE": "Anyone may use this.\n"})
    return made
