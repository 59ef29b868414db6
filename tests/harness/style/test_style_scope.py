"""Which files are checked."""

import json
import shutil

import pytest

from style_repository import FORMATTED, UNFORMATTED


@pytest.fixture
def branched(repository):
    """On a branch that changed `new.py`. `old.py` was already unformatted, and main has moved on."""
    repository.fork = repository.commit({"old.py": UNFORMATTED})
    repository.tip = repository.commit({"old.py": "y=2\n"})
    repository.git("switch", "--quiet", "--create", "topic", repository.fork)
    repository.commit({"new.py": "z=3\n"})
    return repository


def clone(repository, monkeypatch, *flags):
    copy = repository.root.with_name("clone")
    repository.git("switch", "--quiet", "main")
    repository.git("clone", "--quiet", "--branch=topic", *flags, repository.root.as_uri(), copy)
    repository.root = copy
    monkeypatch.chdir(copy)


def on_github(monkeypatch, tmp_path, event, payload, target=""):
    (tmp_path / "event.json").write_text(json.dumps(payload))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_EVENT_NAME", event)
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    monkeypatch.setenv("GITHUB_BASE_REF", target)


def test_every_kind_of_change_counts_and_nothing_else(repository):
    old = ("untouched.py", "touched.py", "moved.py", "deleted.py", "removed.py")
    repository.commit(
        dict.fromkeys(old, UNFORMATTED) | {"edited.py": FORMATTED, ".gitignore": "ignored.py\n"}
    )
    repository.git("switch", "--quiet", "--create", "topic")
    repository.git("mv", "moved.py", "renamed.py")
    repository.git("rm", "--quiet", "removed.py")
    repository.commit({"committed.py": UNFORMATTED})
    repository.write({"staged.py": UNFORMATTED, "module.py/inner.py": UNFORMATTED})
    repository.git("add", "staged.py")
    repository.git("init", "--quiet", "module.py")
    repository.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module.py")
    repository.write(
        dict.fromkeys(["edited.py", "touched.py", "new/untracked.py", "ignored.py"], UNFORMATTED)
    )
    repository.write({"binary.py": b"x=1\0"})
    (repository.root / "deleted.py").unlink()
    (repository.root / "link.py").symlink_to("untouched.py")
    before = repository.snapshot()
    printed = repository.style(code=1)
    assert printed.blamed == {"renamed.py", "committed.py", "staged.py", "edited.py", "new/untracked.py"}
    assert printed.read("ruff-format") == (5, 0)
    assert repository.snapshot() == before
    assert repository.style("--all", code=1).blamed - printed.blamed == {"untouched.py", "touched.py"}


def test_the_base_is_the_merge_base(branched, monkeypatch):
    assert branched.style(code=1).blamed == {"new.py"}
    assert "0 files changed" in branched.style("--base", "HEAD").out
    assert branched.style("--base", "main", "old.py", "new.py", code=1).blamed == {"new.py"}
    clone(branched, monkeypatch)
    printed = branched.style(code=1)
    assert printed.blamed == {"new.py"}
    assert "merge base with origin/" in printed.out


@pytest.mark.parametrize("event", ["pull_request", "merge_group", "push"])
def test_the_base_on_github(branched, monkeypatch, tmp_path, event):
    clone(branched, monkeypatch)
    payload = {"before": branched.fork} if event == "push" else {event: {"base_sha": branched.tip}}
    on_github(monkeypatch, tmp_path, event, payload, "main" if event == "pull_request" else "")
    printed = branched.style(code=1)
    assert printed.blamed == {"new.py"}
    assert "::error file=new.py,line=1,col=2,title=ruff-format::is not formatted\n" in printed.out


@pytest.mark.parametrize(
    ("event", "payload", "why"),
    [
        ("push", {"before": "0" * 40}, "first push"),
        ("push", {"before": "1" * 40}, "no merge base"),
        ("schedule", [], "has no base"),
    ],
)
def test_without_a_base_on_github_everything_is_checked(branched, monkeypatch, tmp_path, event, payload, why):
    on_github(monkeypatch, tmp_path, event, payload)
    printed = branched.style(code=1)
    assert printed.blamed == {"old.py", "new.py"}
    assert why in printed.out


@pytest.mark.parametrize("how", ["locally", "named", "on GitHub"])
def test_a_shallow_clone_checks_everything(branched, monkeypatch, tmp_path, how):
    clone(branched, monkeypatch, "--depth=1")
    if how == "on GitHub":
        on_github(monkeypatch, tmp_path, "pull_request", {}, "main")
    printed = branched.style(*["--base", "origin/main"] * (how == "named"), code=1)
    assert printed.blamed == {"old.py", "new.py"}
    assert "shallow clone" in printed.out


def test_other_ways_to_have_no_base(repository):
    repository.commit({"a.py": UNFORMATTED, "ignored/b.py": UNFORMATTED, ".gitignore": "ignored/\n"})

    def reason():
        printed = repository.style(code=1)
        assert printed.blamed == {"a.py"}
        return printed.out.splitlines()[0]

    assert "main has no remote branch" in reason()
    repository.git("switch", "--quiet", "--create", "topic")
    repository.git("branch", "--move", "main", "stable")
    assert "no main branch" in reason()
    repository.git("checkout", "--quiet", "--orphan", "fresh")
    assert "no commit yet" in reason()
    shutil.rmtree(repository.root / ".git")
    assert "not a git repository" in reason()


def test_a_folder_inside_gives_the_same_result(branched, monkeypatch):
    branched.write({"sub/pyproject.toml": "", "sub/a.py": UNFORMATTED, "sub/b.py": UNFORMATTED})
    branched.write({"wheelyard.toml": 'style.exclude = ["/sub/b.py"]\n'})
    monkeypatch.chdir("sub")
    assert branched.style(code=1).blamed == {"a.py", "../new.py"}
    assert branched.style(".", code=1).blamed == {"a.py"}


def test_a_project_inside_with_settings_of_its_own_stands_alone(branched, monkeypatch, tmp_path):
    branched.commit({"sub/wheelyard.toml": 'style.exclude = ["/b.py"]\n', "sub/a.py": UNFORMATTED})
    branched.write({"sub/b.py": UNFORMATTED, "sub/README.md": "[up](../old.py) [root](/sub/a.py)\n"})
    monkeypatch.chdir("sub")
    on_github(monkeypatch, tmp_path, "pull_request", {}, "main")
    printed = branched.style(code=1)
    assert printed.blamed == {"a.py"}
    assert "::error file=sub/a.py," in printed.out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["missing.py"], "does not exist"),
        ([".."], "is outside"),
        ([".git"], "holds no file"),
        (["--base", "nowhere"], "no commit `nowhere`"),
        (["--base=--output=x"], "no commit"),
        (["--base="], "no commit"),
    ],
)
def test_bad_usage(repository, words, said):
    assert said in repository.style(*words, code=2).err


def test_annotations_hold_any_name_and_diffs_issue_no_commands(repository, monkeypatch, tmp_path):
    repository.write({"a,b:c%\n::warning::d.py": UNFORMATTED})
    on_github(monkeypatch, tmp_path, "schedule", {})
    lines = repository.style(code=1).out.splitlines()
    stop, resume, *annotations = (line for line in lines if line.startswith("::"))
    assert resume == f"::{stop.removeprefix('::stop-commands::')}::"
    assert lines.index(stop) < lines.index("+x = 1") < lines.index(resume)
    assert {line.split(",")[0] for line in annotations} == {
        "::error file=a%2Cb%3Ac%25%0A%3A%3Awarning%3A%3Ad.py"
    }
