import re

import pytest

from subjects import Subject, git


def versioned_by_git(project):
    project.edit("pyproject.toml", '["setuptools"]', '["setuptools", "setuptools-scm"]')
    return project.edit("pyproject.toml", 'version = "1.0"', 'dynamic = ["version"]\n[tool.setuptools_scm]')


def elsewhere(project, folder):
    moved = Subject(folder, "")
    moved.env = project.env
    return moved


def test_a_version_from_git_is_the_hosts_in_a_worktree_and_a_shallow_clone_is_flagged(subject, tmp_path):
    project = versioned_by_git(subject("plain"))
    project.commit()
    git(project.folder, "tag", "v2.0")
    commit = project.commit()
    git(project.folder, "worktree", "add", tmp_path / "tree")
    worktree = elsewhere(project, tmp_path / "tree")
    assert worktree.run("build").target["version"] == f"2.1.dev1+g{commit[:9]}"

    worktree.edit("plain.c", "#define", "// edited\n#define")
    assert re.fullmatch(rf"2\.1\.dev1\+g{commit[:9]}\.d\d{{8}}", worktree.run("build").target["version"])

    git(tmp_path, "clone", "--depth=1", project.folder.as_uri(), "shallow")
    assert "fetch --unshallow" in elsewhere(project, tmp_path / "shallow").run("build", expect=1).output


def test_a_package_in_a_subfolder_gets_its_submodule_and_the_repositorys_tag(subject, tmp_path):
    library = Subject(tmp_path / "library", "").write("answer.h", "#define ANSWER 41\n")
    library.commit()
    project = versioned_by_git(subject("plain")).edit(
        "plain.c", "#define ANSWER 42", '#include "vendor/answer.h"'
    )
    project.edit("pyproject.toml", "[tool.setuptools_scm]", '[tool.setuptools_scm]\nroot = ".."')
    top = elsewhere(project, tmp_path / "top").write("README", "")
    project.folder = project.folder.rename(top.folder / "python")
    top.commit()
    git(top.folder, "submodule", "add", library.folder, "python/vendor")
    top.commit()
    git(top.folder, "tag", "v3.0")
    project.edit("vendor/answer.h", "41", "42")
    ran = project.run()
    assert ran.target["version"].startswith("3.1.dev0+g")
    assert ran.target["outcome"] == "proven"


@pytest.mark.parametrize("in_git", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_meson_builds_uncommitted_edits(subject, in_git):
    project = subject("plain").edit("plain.c", "42", "41")
    (project.folder / "setup.py").unlink()
    project.edit("pyproject.toml", '"setuptools"', '"meson-python"').edit(
        "pyproject.toml", "setuptools.build_meta", "mesonpy"
    )
    project.write(
        "meson.build",
        "project('plain', 'c')\nimport('python').find_installation(pure: false)"
        ".extension_module('plain', 'plain.c', dependencies: dependency('openmp'), install: true)\n",
    )
    if in_git:
        project.commit()
    project.edit("plain.c", "#define ANSWER 41", '#include "new.h"')
    project.write("new.h", "#include <omp.h>\n#define ANSWER (41 + omp_get_num_threads())\n")
    if in_git:
        git(project.folder, "add", "new.h")  # Meson's sdist has only tracked files
    ran = project.run()
    assert ran.target["outcome"] == "proven"
    assert any("libgomp" in name for name in ran.members)
