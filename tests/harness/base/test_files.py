import threading

import msgspec
import pytest

from subjects import Subject
from wheelyard.base.errors import UsageError
from wheelyard.base.files import file_within, replacing
from wheelyard.base.formats import Damaged, decode_versioned
from wheelyard.base.git import GitFailed, ask_git, find_commit, git
from wheelyard.base.locks import install_once, is_installed
from wheelyard.base.text import abridged, escape_controls


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(RuntimeError), replacing(path) as partial:
        partial.write_text("half")
        raise RuntimeError
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


@pytest.mark.parametrize("name", ["../secret", "/etc/hostname", "link/secret", "a\0b"])
def test_a_stored_path_cannot_leave_its_folder(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link").symlink_to(tmp_path)
    assert file_within(tmp_path / "out", name) is None
    assert file_within(tmp_path / "out", "a/b") == tmp_path / "out/a/b"


def test_an_installation_happens_once_and_a_failed_one_is_not_kept(tmp_path):
    folder, calls = tmp_path / "tool", []

    def install(place):
        calls.append(place)
        place.mkdir()
        if len(calls) == 1:
            raise OSError

    with pytest.raises(OSError):
        install_once(folder, install)
    assert not folder.exists()
    threads = [threading.Thread(target=install_once, args=(folder, install)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(calls), is_installed(folder)) == (2, True)


class Document(msgspec.Struct):
    format: int
    name: str


def test_a_newer_format_is_told_apart_from_damage():
    assert decode_versioned(b'\xef\xbb\xbf{"format": 1,\r\n"name": "a"}', Document, 1, "here").name == "a"
    with pytest.raises(UsageError, match="here has format 2"):
        decode_versioned(b'{"format": 2, "name": []}', Document, 1, "here")
    for content in (b'{"format": 1}', b"[]", b"\xff", b'{"x": ' + b"[" * 100_000):
        with pytest.raises(Damaged):
            decode_versioned(content, Document, 1, "here")


def test_git_is_asked_about_the_folder_even_inside_another_repositorys_hook(tmp_path, monkeypatch):
    mine, other = (Subject(tmp_path / name, "").write(name, "") for name in ("mine", "other"))
    commit, _ = mine.commit(), other.commit()
    monkeypatch.setenv("GIT_DIR", str(other.folder / ".git"))
    assert find_commit(mine.folder, "HEAD") == commit
    assert (find_commit(mine.folder, "--help"), ask_git(mine.folder, "describe")) == (None, "")
    with pytest.raises(GitFailed, match="`git describe` failed"):
        git(mine.folder, "describe")


def test_text_cannot_steer_a_terminal():
    assert escape_controls("é\x1b[2J\n\u202e\udcff") == "é\\x1b[2J\\n\\u202e\\udcff"
    assert escape_controls("a\nb\r", keep="\n") == "a\nb\\r"
    assert abridged("abcde", 2) == "a, b and 3 more"
