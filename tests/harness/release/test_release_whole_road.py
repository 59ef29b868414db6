"""A small Cython project, set up by `wheelyard init`, on its way through real runs and images."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from release_act import REPOSITORY
from release_samples import git, release
from release_servers import docker_registry

pytestmark = pytest.mark.slow
PYTHON = "{}.{}".format(*sys.version_info)
SUMMARY = 'Sums of "$HOME" \\ ${PATH}'
IMPORT_EVERY_EXTENSION = """
import importlib, os, sysconfig
for name in os.listdir(sysconfig.get_path("stdlib") + "/lib-dynload"):
    if name.endswith(".so") and not name.startswith("_tkinter"):  # it needs X11, which no image has
        importlib.import_module(name.partition(".")[0])
"""


def wheelyard(project, *words):
    subprocess.run([sys.executable, "-m", "wheelyard", *words], cwd=project, check=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory, docker_client):
    folder = shutil.copytree(
        REPOSITORY / "tests/projects/cythonic", tmp_path_factory.mktemp("road") / "project"
    )
    (folder / "tests/test_zero.py").write_text(
        "import cythonic\n\n\ndef test_zero():\n    assert cythonic.triangle(0) == 0\n"
    )
    shutil.copy(REPOSITORY / "LICENSE", folder)
    settings = folder / "pyproject.toml"
    described = f"[project]\ndescription = {json.dumps(SUMMARY)}\n"
    settings.write_text(settings.read_text().replace("[project]\n", described))
    git(folder, "init", "--initial-branch=main")
    wheelyard(folder, "init", "--yes", "--python", PYTHON, "--variants", "cpu", "--workflows")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Add the project")
    wheelyard(folder, "run", "--engine", "docker", "--out", folder.parent / "out")
    return folder


def test_a_pulled_runtime_image_computes_and_a_failed_smoke_test_pushes_nothing(
    project, tmp_path, docker_client, capsys
):
    folder, local = tmp_path / "release", "cythonic-cpu-runtime:1.0"
    assert release("stage", project.parent / "out", "--out", folder) == 0
    with docker_registry(tmp_path) as port:
        words = ["publish", folder, "--to", f"oci://127.0.0.1:{port}/Team", "--only", "cpu-runtime"]
        Path("wheelyard.toml").write_text(
            'release.smoke = "import cythonic; assert cythonic.triangle(4) == 11"'
        )
        assert release(*words, "--dry-run") == release("images", folder, "--dry-run") == release(*words) == 1
        assert "AssertionError" in capsys.readouterr().err and not (tmp_path / "data/docker").exists()
        Path("wheelyard.toml").unlink()
        assert release(*words, "--dry-run") == 0
        assert not docker_client.images.list(
            filters={"label": "org.opencontainers.image.title=" + local[:-4]}
        )
        assert release(*words) == 0
        docker_client.images.remove(local)
        image = docker_client.images.pull(f"127.0.0.1:{port}/team/cythonic-cpu-runtime", "latest")
    try:
        code = "import cythonic, os, shutil; print(cythonic.triangle(100), os.getuid(), shutil.which('gcc'))"
        printed = docker_client.containers.run(
            image.id, ["python", "-c", code], network_mode="none", remove=True
        )
        assert printed.split() == [b"5050", b"10001", b"None"]
        docker_client.containers.run(image.id, ["python", "-c", IMPORT_EVERY_EXTENSION], remove=True)
        assert image.attrs["Size"] < 200e6
        assert image.labels["org.opencontainers.image.description"] == SUMMARY
        assert not re.search("(?i)cert|proxy|/uv/", " ".join(image.attrs["Config"]["Env"]))
    finally:
        docker_client.images.remove(image.id, force=True)
