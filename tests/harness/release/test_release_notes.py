import re
from pathlib import Path

import msgspec
import pytest
from markdown_it import MarkdownIt

from release_samples import git, release, staged
from wheelyard.release.manifest import read_manifest
from wheelyard.release.notes import dropped_support


def commit(message, **options):
    git(".", "commit", "--allow-empty", "-m", message, **options)
    return git(".", "rev-parse", "HEAD")


@pytest.fixture
def notes(capsys):
    git(".", "init")
    commit("feat: the first release")
    git(".", "tag", "v1.0")

    def draft(*words):
        capsys.readouterr()
        assert release("notes", *words) == 0
        return capsys.readouterr().out

    return draft


def sections(text):
    blocks = (block.splitlines() for block in text.split("\n## ")[1:])
    return {title: [re.sub(r"^- | \(\w+\)$", "", line) for line in lines if line] for title, *lines in blocks}


def test_commits_since_the_last_final_version_are_sorted_into_sections(notes):
    commit("feat(ops): add cumsum")
    commit("Fix a leak in matmul", author="Author Two <two@example.com>")
    git(".", "tag", "v1.1rc1")
    commit("refactor!: rename Tensor.data")
    commit("fix: check shapes\n\nBREAKING CHANGE: ragged lists\nare errors.\nReviewed-by: nobody")
    commit("feat: deprecate to_list\n\nCo-authored-by: Author Três <three@example.com>")
    commit("chore: bump ruff", author="dependabot[bot] <bot@example.com>")
    commit("Make imports faster", author="two <old@example.com>")
    Path(".mailmap").write_text("Author Two <two@example.com> <old@example.com>\n")
    git(".", "tag", "v1.1")
    assert sections(notes()) == {
        "Breaking changes": ["rename Tensor.data", "check shapes. ragged lists are errors."],
        "Features": ["ops: add cumsum"],
        "Fixes": ["Fix a leak in matmul"],
        "Deprecations": [r"deprecate to\_list"],
        "Other changes": ["Make imports faster"],
        "Thanks": ["To our contributors: Author One, Author Três, Author Two."],
    }
    assert "cumsum" not in notes("--since", "v1.1rc1")


def test_a_subject_stays_text(notes):
    commit("fix: # <script>x</script> [a](b) *c* @team `a<b>` ``<i>` \x1b[31m")
    page = MarkdownIt().render(notes())
    assert "<li># &lt;script&gt;x&lt;/script&gt; [a](b) *c* @\u200bteam <code>a&lt;b&gt;</code>" in page
    assert "<i>" not in page and "\x1b" not in page


def test_the_last_published_manifest_gives_the_start_and_what_was_dropped(tmp_path, notes):
    assert release("publish", staged(tmp_path, commit=commit("Add the old thing")), "--to", "site") == 0
    folder = staged(tmp_path, "1.1", ["cpu"], commit=commit("Add the new thing"))
    commit("Add what came after the build")
    found = sections(notes(folder, "--previous", "site"))
    assert found["Breaking changes"] == ["The variant `cuda12` is dropped."]
    assert found["Features"] == ["Add the new thing"]
    assert notes(folder, "--previous", "site/1.0/manifest.json", "--out", "notes.md") == ""
    assert sections(Path("notes.md").read_text()) == found


def test_a_dropped_python_toolkit_or_architecture_is_breaking(tmp_path):
    sample = read_manifest(staged(tmp_path))

    def manifest(pythons, toolkit, archs):
        gpu = msgspec.structs.replace(sample.targets[1], vendor="cuda", toolkit=toolkit, archs=archs)
        pairs = ((target, python) for target in (sample.targets[0], gpu) for python in pythons)
        targets = tuple(msgspec.structs.replace(target, python=python) for target, python in pairs)
        return msgspec.structs.replace(sample, targets=targets)

    old = manifest(["3.10", "3.11"], "12.4", ("sm_70", "sm_80"))
    assert dropped_support(old, manifest(["3.11", "3.12"], "12.9", ("sm_80", "sm_90"))) == [
        "Python 3.10 is dropped from `cpu`, `cuda12`.",
        "CUDA 12.4 is dropped from `cuda12`.",
        "The GPU architecture `sm_70` is dropped from `cuda12`.",
    ]
    assert dropped_support(old, old) == []


def test_a_history_that_is_not_there_is_an_error(tmp_path, notes, monkeypatch, capsys):
    assert release("notes", "--since=--all") == 2
    commit("Add more")
    git(tmp_path, "clone", "--depth=1", Path.cwd().as_uri(), "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    assert release("notes") == 2
    assert "shallow" in capsys.readouterr().err
