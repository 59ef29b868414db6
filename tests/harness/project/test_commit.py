"""The files are compared with the commit by content, so no setting of git's can hide an edit."""

import hashlib
import os

import pytest

from subjects import Subject, git
from wheelyard.base.digests import Digests
from wheelyard.project.sources import Sources


@pytest.fixture
def tree(tmp_path):
    tree = (
        Subject(tmp_path / "tree", "").write("pkg/settings.py", "TOKEN = None\n").write("docs/a.txt", "a\n")
    )
    (tree.folder / "link").symlink_to("docs")
    tree.commit()
    return tree


def sources(tree, **options):
    """As in a run, which keeps what it has learned for the next."""
    digests = Digests(tree.folder.parent / "digests")
    found = Sources(tree.folder, digests, **options)
    assert isinstance(found.dirty, bool)
    digests.save()
    return found


def hide_by_filter(tree):
    git(tree.folder, "config", "filter.hide.clean", "sed s/local/None/")
    tree.write(".git/info/attributes", "*.py filter=hide\n")


def hide_by_replacing_the_commit(tree):
    commit = git(tree.folder, "rev-parse", "HEAD")
    other = tree.write("pkg/settings.py", "TOKEN = local\n").commit()
    git(tree.folder, "update-ref", "HEAD", commit)
    git(tree.folder, "replace", commit, other)


@pytest.mark.parametrize(
    "hide",
    [
        lambda tree: git(tree.folder, "update-index", "--skip-worktree", "pkg/settings.py"),
        lambda tree: git(tree.folder, "update-index", "--assume-unchanged", "pkg/settings.py"),
        hide_by_filter,
        hide_by_replacing_the_commit,
    ],
)
def test_an_edit_that_git_overlooks_is_seen(tree, hide):
    assert not sources(tree).dirty
    hide(tree)
    tree.write("pkg/settings.py", "TOKEN = local\n")
    assert git(tree.folder, "diff", "--name-only", "HEAD") == ""
    assert list(sources(tree).edited) == ["pkg/settings.py"]


@pytest.mark.parametrize("ignore", ["dirty", "all"])
def test_a_submodule_is_compared_with_the_commit_that_the_project_records(tree, tmp_path, ignore):
    library = Subject(tmp_path / "library", "").write("answer.h", "41")
    library.commit()
    git(tree.folder, "submodule", "add", str(library.folder), "vendor")
    tree.commit()
    git(tree.folder, "config", "submodule.vendor.ignore", ignore)
    assert not sources(tree).dirty

    vendor = Subject(tree.folder / "vendor", "").write("answer.h", "42")
    assert list(sources(tree).edited) == ["vendor/answer.h"]
    vendor.commit()
    assert list(sources(tree).edited) == ["vendor/answer.h"]
    git(vendor.folder, "checkout", "HEAD~1")
    vendor.write("new.h", "")
    found = sources(tree)
    assert (found.edited, found.dirty, found.private_among(found.listing([""]))) == (
        {},
        True,
        ["vendor/new.h"],
    )


def retarget_link(tree):
    (tree.folder / "link").unlink()
    (tree.folder / "link").symlink_to("pkg")


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda tree: (tree.folder / "docs/a.txt").unlink(), "docs/a.txt"),
        (lambda tree: (tree.folder / "docs/a.txt").chmod(0o755), "docs/a.txt"),
        (lambda tree: git(tree.folder, "rm", "--cached", "docs/a.txt"), "docs/a.txt"),
        (lambda tree: git(tree.write("new", "").folder, "add", "new"), "new"),
        (retarget_link, "link"),
    ],
)
def test_other_differences_are_edits(tree, change, name):
    change(tree)
    assert list(sources(tree).edited) == [name]


def test_what_a_checkout_changes_by_itself_is_no_edit(tree):
    content = b"the weights"
    digest = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 11\n"
    tree.write("weights.bin", pointer).write(".gitattributes", "*.txt eol=crlf\n*.bin filter=lfs\n").commit()
    (tree.folder / "docs/a.txt").write_bytes(b"a\r\n")
    (tree.folder / "weights.bin").write_bytes(content)
    assert not sources(tree).dirty
    (tree.folder / "weights.bin").write_bytes(b"other weights")
    assert list(sources(tree).edited) == ["weights.bin"]


def test_a_file_system_without_modes_gives_the_build_those_of_the_commit(tree):
    before = sources(tree).listing([""])
    git(tree.folder, "config", "core.fileMode", "false")
    (tree.folder / "docs/a.txt").chmod(0o777)
    assert (sources(tree).dirty, sources(tree).listing([""])) == (False, before)


def test_a_sparse_checkout_is_clean_and_knows_what_it_lacks(tree):
    git(tree.folder, "sparse-checkout", "set", "pkg")
    found = sources(tree)
    assert (found.dirty, found.not_checked_out(["pkg"]), found.not_checked_out([""])) == (
        False,
        [],
        ["docs/a.txt"],
    )


def test_a_repository_of_sha256_objects_and_odd_names_is_clean(tmp_path):
    tree = Subject(tmp_path / "tree", "").write(os.fsdecode(b'"caf\xe9 \n.c'), "a")
    git(tree.folder, "init", "--object-format=sha256")
    tree.commit()
    assert not sources(tree).dirty
    assert sources(tree.write(os.fsdecode(b'"caf\xe9 \n.c'), "b")).dirty


def test_only_the_untracked_files_that_the_settings_name_may_be_shared(tree):
    for name in ("pkg/.env", "pkg/table.bin", "generated/a/b.bin", "stray"):
        tree.write(name, "")
    found = sources(tree, named=["pkg", "pkg/table.bin", "generated/", "."])
    assert found.private_among(found.listing([""])) == ["pkg/.env", "stray"]
    assert set(found.tracked_listing()) == {"pkg/settings.py", "docs/a.txt", "link"}
