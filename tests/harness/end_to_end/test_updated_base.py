"""System packages on a base that has had Debian's updates, as the official image has."""

import uuid

import pytest

from subjects import Subject
from wheelyard.base.platforms import LINUX_X86_64
from wheelyard.engines.docker.tags import default_base_key
from wheelyard.toolchains import debian

pytestmark = pytest.mark.slow
SOURCES = "/etc/apt/sources.list.d/debian.sources"
UPGRADE = f"""
set -eu
main=$(cat {SOURCES})
echo "$main" | sed 's/^Suites: \\(.*\\)/& \\1-updates/' >{SOURCES}
printf '\\n%s\\n' "$main" | sed 's/^\\(URIs\\|Suites\\): .*/&-security/' >>{SOURCES}
apt-get -q update
apt-get -q --yes upgrade
rm -rf /var/lib/apt/lists/*
"""


@pytest.fixture(scope="module")
def updated_base(tmp_path_factory, shared_cache, docker_client):
    Subject(tmp_path_factory.mktemp("base") / "plain", shared_cache).copy("plain").run("image")
    bootstrapped, name = f"wheelyard-base:{default_base_key(LINUX_X86_64)}", uuid.uuid4().hex[:12]
    container = docker_client.containers.run(
        bootstrapped,
        ["sh", "-c", UPGRADE],
        environment=debian.host_proxies(),
        network_mode="host",
        detach=True,
    )
    try:
        assert container.wait()["StatusCode"] == 0, container.logs().decode()
        if b"\n0 upgraded" in container.logs():
            pytest.skip("Debian has had no update since its last point release")
        image = container.commit("updated-test-base", name)
    finally:
        container.remove(force=True)
    yield f"updated-test-base:{name}"
    layers = image.attrs["RootFS"]["Layers"]
    for each in sorted(docker_client.images.list(), key=lambda each: -each.attrs["Size"]):
        if each.attrs["RootFS"]["Layers"][: len(layers)] == layers:
            for tag in each.tags:
                docker_client.images.remove(tag)


@pytest.mark.parametrize(
    ("packages", "folder"),
    [("hipcc,libssl-dev", ""), ("libssl-dev", "/.")],
    ids=["a mirror of both archives", "a mirror with no security archive beside it"],
)
def test_development_packages_install_beside_updated_libraries(
    subject, updated_base, docker_client, packages, folder
):
    if not debian.host_mirror():
        pytest.skip("needs a host that is Debian, or WHEELYARD_DEBIAN_MIRROR")
    project = subject("plain").settings(
        f'test = {{ base = "{updated_base}", system = {packages.split(",")} }}'
    )
    ran = project.run("image", env={"WHEELYARD_DEBIAN_MIRROR": debian.host_mirror() + folder})
    image = ran.target["images"]["test"]
    docker_client.containers.run(image, ["dpkg", "--status", *packages.split(",")], remove=True)
    sources = [
        docker_client.containers.run(each, ["cat", SOURCES], remove=True) for each in (image, updated_base)
    ]
    assert sources[0] == sources[1]
