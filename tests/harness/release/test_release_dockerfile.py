import importlib.metadata
import re
import subprocess
import uuid
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from subjects import Subject
from wheelyard.base.places import definitions_folder
from wheelyard.base.platforms import LINUX_X86_64
from wheelyard.cli.main import main
from wheelyard.engines.docker.tags import default_base_key
from wheelyard.release.dockerfile import RATTLER, built_in_dockerfiles
from wheelyard.toolchains.lock_resolver import built_in_lock, read_locks


def test_the_dockerfiles_are_what_the_toolchains_and_the_lock_give():
    """To mend it: python -m wheelyard.release.dockerfile docker"""
    kept = {path.name: path.read_text() for path in definitions_folder().glob("*.Dockerfile")}
    assert kept == built_in_dockerfiles()
    assert {name.partition(".")[0] for name in kept} >= {"cpu", "cpu-aarch64", "cuda12", "cuda13", "rocm"}
    assert Requirement(RATTLER) in map(Requirement, importlib.metadata.requires("wheelyard"))


def test_a_targets_dockerfile_has_its_own_base_packages_and_variables(capsys):
    Path("wheelyard.toml").write_text(
        "build = { base = 'example/base:1', system = ['libfoo-dev'] }\n"
        "toolchains.cuda12.env.WORDS = 'say \"$HOME\"'\n"
    )
    assert main(["image", "--dockerfile", "--with", "py310,cuda12"]) == 0
    text = capsys.readouterr().out
    assert "ARG BASE=example/base:1\n" in text and "install -y libfoo-dev" in text
    assert 'ENV WORDS="say \\"\\$HOME\\""' in text and "://" not in text.replace("file://", "")
    wanted = ("python=3.10", "cuda-nvcc-impl")
    locked = [each for each in read_locks(built_in_lock()).values() if set(wanted) & set(each.specs)]
    digests = set(re.findall("#([0-9a-f]{64})", text))
    assert sum({package.sha256 for package in each.packages} <= digests for each in locked) == 2


def test_only_a_generated_file_is_replaced_and_only_one_target_with_an_image_is_taken(capsys):
    for python in ("py310", "py311"):
        assert main(["image", "--dockerfile", "Dockerfile", "--with", python]) == 0
    assert "python=3.11" in Path("Dockerfile").read_text()
    Path("Dockerfile").write_text("FROM mine\n")
    assert main(["image", "--dockerfile", "Dockerfile"]) == 2
    assert Path("Dockerfile").read_text() == "FROM mine\n"
    assert main(["image", "--dockerfile", "--with", "cpu,rocm"]) == 2
    Path("wheelyard.toml").write_text('variant.here.toolchain = "cuda-local"')
    assert main(["image", "--dockerfile", "--with", "here"]) == 2
    assert "has no image" in capsys.readouterr().err


def private_authorities():
    return "\n".join(path.read_text() for path in Path("/usr/local/share/ca-certificates").glob("*.crt"))


@pytest.mark.slow
def test_docker_builds_it_and_the_same_wheel_comes_out(tmp_path, shared_cache, docker_client):
    project = Subject(tmp_path / "mixed", shared_cache).copy("mixed")
    # The variable gives this toolchain a tag that no other test uses.
    project.settings(f'ccache.enabled = false\ntoolchains.cpu.env.OF_A_TEST = "{uuid.uuid4()}"\n').commit()
    first = project.run("build").target
    tag, own = first["images"]["toolchain"], docker_client.images.get(first["images"]["toolchain"])
    variables, own_tags = set(own.attrs["Config"]["Env"]), own.tags
    for name in own_tags:
        docker_client.images.remove(name)

    base = f"wheelyard-base:{default_base_key(LINUX_X86_64)}"
    arguments = {"BASE": base, "DEBIAN": base, "EXTRA_CERTIFICATES": private_authorities()}
    command = ["docker", "build", "--force-rm", "--network=host", "--tag", tag]
    command += [f"--build-arg={name}={value}" for name, value in arguments.items()]
    subprocess.run([*command, "-"], input=project.run("image", "--dockerfile").output, text=True, check=True)
    built = docker_client.images.get(tag)
    try:
        assert set(built.attrs["Config"]["Env"]) == variables
        second = project.run("build", "--force")
        assert "wheel" in second.ran and docker_client.images.get(tag).id == built.id
        assert (second.target["images"]["toolchain"], second.target["sha256"]) == (tag, first["sha256"])
    finally:
        docker_client.images.remove(tag)
