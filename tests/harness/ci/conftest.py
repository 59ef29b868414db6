import pytest


@pytest.fixture(autouse=True)
def _away_from_this_project(tmp_path, monkeypatch):
    """These tests write workflows into the current folder."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
