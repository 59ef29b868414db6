"""The workflows that `init` writes in someone else's repository, and `init --update`."""

import importlib.metadata
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from subjects import git
from wheelyard.ci.pin import own_pin

SETUP = ".github/wheelyard/setup/action.yml"
OLD = "./.github/actions/setup"
RELEASE = ".github/workflows/wheelyard-release.yml"
_SAMPLE = Path(__file__).parents[2] / "samples/workflows-0.1.0"
FIRST_SET = {
    f".{path.relative_to(_SAMPLE).with_suffix('')}": path.read_text() for path in _SAMPLE.rglob("*.txt")
}
THEIR_OWN = {
    ".github/workflows/wheels.yml": "name: My wheels\n",
    ".github/workflows/ci.yml": "name: My tests\n",
    ".github/actions/setup/action.yml": "name: My setup\n",
    "noxfile.py": "import absent\n",
}


def commit(folder):
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "-m", "Change")


def requirement(top):
    return yaml.safe_load((top / SETUP).read_text())["runs"]["steps"][1]["env"]["REQUIREMENT"]


def dangling(top):
    """What our workflows use from the repository, and it does not have."""
    text = "".join(path.read_text() for path in top.glob(".github/workflows/wheelyard-*.yml"))
    used = set(re.findall(r"uses: \./(\S+)", text)) - {".github/wheelyard/login"}
    assert len(used) == 4
    return [name for name in used if not (top / name).exists()]


COMMIT = {"vcs_info": {"vcs": "git", "commit_id": "c0"}}
ARCHIVE = {"archive_info": {"hashes": {"sha256": "d1"}}}


@pytest.mark.parametrize(
    ("origin", "address"),
    [
        ({"url": "https://example.com/a", **COMMIT}, "git+https://example.com/a@c0"),
        ({"url": "https://example.com/a.whl", **ARCHIVE}, "https://example.com/a.whl#sha256=d1"),
        (None, None),
        ({"url": "file:///a", "dir_info": {}}, None),
        ({"url": "file:///a", **COMMIT}, None),
        ({"url": "ssh://git@example.com/a", **COMMIT}, None),
        ({"url": "https://${TOKEN}@example.com/a", **COMMIT}, None),
        ({"url": "https://example.com/a.whl?signature=s", **ARCHIVE}, None),
        ({"url": "https://example.com/a.whl", "archive_info": {}}, None),
    ],
)
def test_wheelyard_is_pinned_by_its_address_or_kept_as_a_wheel(tmp_path, monkeypatch, origin, address):
    installed = tmp_path / "wheelyard-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: wheelyard\nVersion: 0\n")
    if origin:
        (installed / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    pin, kept = own_pin(), own_pin(keep_wheel=True)
    assert [f"./{name}" for name in kept.files] == [kept.requirement]
    if address:
        assert (pin.requirement, pin.files) == (f"wheelyard @ {address}", {})
    else:
        assert pin == kept


def test_the_kept_wheel_reaches_a_clone_and_is_a_whole_wheelyard(subject, tmp_path):
    subject.init(files={".gitignore": "*.whl\n", ".gitattributes": "* text\n*.whl filter=lfs\n"})
    commit(subject.root)
    clone, site = tmp_path / "clone", tmp_path / "site"
    git(tmp_path, "clone", subject.root, clone)
    assert git(clone, "check-attr", "filter", requirement(clone)).endswith("unspecified")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", site, requirement(clone)], cwd=clone, check=True)
    (installed,) = importlib.metadata.distributions(path=[str(site)])
    assert installed.requires == importlib.metadata.requires("wheelyard")

    # It has its data files, and writes the very set that it came with.
    env = {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [site / "bin/wheelyard", "init", "--update"]
    assert "are up to date" in subprocess.check_output(command, cwd=clone, env=env, text=True)
    assert (site / "wheelyard/docker/toolchains.lock").is_file() and not git(clone, "status", "--porcelain")


def test_the_set_works_beside_a_projects_own_files_and_from_a_subfolder(subject, monkeypatch):
    package = "python/it's «mine»"
    subject.write(THEIR_OWN | {f"{package}/setup.py": "", f"{package}/noxfile.py": "import absent\n"})
    commit(subject.root)
    monkeypatch.chdir(package)
    subject.init(None, flags=["--python", "3.13"])
    assert not git(subject.root, "diff") and not dangling(subject.root)
    commit(subject.root)

    wheels = yaml.safe_load((subject.root / ".github/workflows/wheelyard-wheels.yml").read_text())
    (script,) = (step["run"] for step in wheels["jobs"]["plan"]["steps"] if step.get("id") == "plan")
    command = [sys.executable, "-m", *shlex.split(script.partition(" --with")[0])]
    assert json.loads(subprocess.check_output(command, cwd=subject.root))["targets"] == "py313-cpu"
    assert not git(subject.root, "status", "--porcelain")

    subject.write({"other/setup.py": ""})
    monkeypatch.chdir(subject.root / "other")
    assert f"set builds `{package}`" in subject.init(None).output
    assert f"build `{package}`" in subject.init(None, flags=["--update"], exits=2).output
    assert not git(subject.root, "diff")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_update_replaces_the_first_releases_set_and_shows_the_difference(subject, newline):
    mine = {".github/workflows/wheels.yml": "name: Mine\n", ".github/workflows/docs.yml": f"uses: {OLD}\n"}
    earlier = {name: text.replace("\n", newline) for name, text in FIRST_SET.items()}
    assert "`wheelyard init --update` replaces them" in subject.init(files=earlier | mine).output
    assert not (subject.root / RELEASE).exists()  # or two workflows would answer one tag
    commit(subject.root)
    assert "Would remove" in subject.init(None, flags=["--update", "--dry-run"]).output
    assert not git(subject.root, "status", "--porcelain")

    printed = subject.init(None, flags=["--update"]).output
    assert (
        '-        REQUIREMENT: "wheelyard==0.1.0"' in printed and "--- a/.github/workflows/ci.yml" in printed
    )
    assert "trusted publisher" in printed and f"docs.yml uses {OLD}" in printed
    assert {name for name in earlier | mine if (subject.root / name).exists()} == set(mine)
    assert not dangling(subject.root) and not list(subject.root.rglob("*.orig"))
    assert "are up to date" in subject.init(None, flags=["--update"]).output


def test_update_swaps_the_wheel_and_loses_no_edit(subject):
    subject.init()
    wheel, older = subject.root / requirement(subject.root), "wheelyard-0.0.1-py3-none-any.whl"
    wheel.rename(wheel.with_name(older))
    pristine = (subject.root / RELEASE).read_text()
    subject.write({SETUP: (subject.root / SETUP).read_text().replace(wheel.name, older)})
    commit(subject.root)
    subject.write({RELEASE: f"{pristine}# Mine\n"})
    assert "see `init --update`" in subject.init(None).output and not wheel.exists()

    assert "\n-# Mine\n" in subject.init(None, flags=["--update"]).output
    assert list(wheel.parent.glob("*.whl")) == [wheel] and (subject.root / RELEASE).read_text() == pristine
    assert [path.read_text() for path in subject.root.rglob("*.orig")] == [f"{pristine}# Mine\n"]
