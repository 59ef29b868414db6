"""Publishing to a real registry. The images here stand on a base of one file, which keeps pushes short."""

import contextlib
import hashlib
import io
import itertools
import json
import tarfile
import uuid
from pathlib import Path

import docker
import pytest
import requests

from registry_tokens import PASSWORD, TokenService, login
from release_samples import COMMIT, release, staged
from release_servers import Tripwire, docker_registry, serving
from wheelyard.release.destinations.registry_api import RegistryRepository

ACCEPT = {
    "Accept": "application/vnd.oci.image.manifest.v1+json,application/vnd.oci.image.index.v1+json,"
    "application/vnd.docker.distribution.manifest.v2+json"
}
FILES = ("--only", "wheel,sdist")


class Registry:
    def __init__(self, address, tripwire):
        self.address, self.tripwire = address, tripwire
        self.move()

    def move(self):
        """To a prefix that holds nothing yet."""
        self.prefix = f"team{uuid.uuid4().hex[:8]}"
        self.name = f"{self.address.removeprefix('http://')}/{self.prefix}"
        self.url = f"oci://{self.name.replace('team', 'Team')}"

    def get(self, repository, path):
        return requests.get(f"{self.address}/v2/{self.prefix}/{repository}/{path}", headers=ACCEPT)

    def content(self, repository, tag):
        """The blobs of a tag, each checked; nothing if there is no such tag."""
        reply = self.get(repository, f"manifests/{tag}")
        if reply.status_code == 404:
            return None
        blobs = {}
        for entry in (reply.json()["config"], *reply.json()["layers"]):
            blob = self.get(repository, f"blobs/{entry['digest']}").content
            assert f"sha256:{hashlib.sha256(blob).hexdigest()}" == entry["digest"]
            blobs[entry.get("annotations", {}).get("org.opencontainers.image.title", entry["digest"])] = blob
        return blobs

    def files(self, tag):
        return {
            n: b for n, b in (self.content("tiny-files", tag) or {}).items() if not n.startswith("sha256:")
        }


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with docker_registry(tmp_path_factory.mktemp("registry")) as port:
        tripwire = Tripwire(port)
        with serving(tripwire) as address:
            yield address, tripwire


@pytest.fixture
def registry(server):
    return Registry(*server)


@pytest.fixture
def base(docker_client):
    """The fields of a target that was built in this image."""
    name = f"release-test-base:{uuid.uuid4().hex[:12]}"
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(name))
    repository, tag = name.split(":")
    docker_client.api.import_image_from_data(archive.getvalue(), repository, tag, ['CMD ["/bin/bash"]'])
    layer = docker_client.images.get(name).attrs["RootFS"]["Layers"][0]
    yield {"engine": "docker", "images": {"toolchain": name, "test": name}}
    for image in docker_client.images.list(filters={"label": "dev.wheelyard.inputs"}):
        if image.attrs["RootFS"]["Layers"][0] == layer:
            docker_client.images.remove(image.id, force=True)
    with contextlib.suppress(docker.errors.ImageNotFound):
        docker_client.images.remove(name)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_files_are_stored_once_can_be_added_to_and_are_never_replaced(tmp_path, registry, capsys):
    folder = staged(tmp_path)
    assert release("publish", folder, "--to", registry.url, "--only", "sdist") == 0
    assert not [name for name in registry.files("1.0") if name.endswith(".whl")]
    assert release("publish", folder, "--to", registry.url, *FILES) == 0
    assert registry.files("1.0") == registry.files("latest") == files(folder)
    writes = registry.tripwire.writes
    assert release("publish", folder, "--to", registry.url, *FILES) == 0
    assert release("publish", staged(tmp_path, salt="x"), "--to", registry.url, *FILES) == 1
    assert "different contents" in capsys.readouterr().err and registry.tripwire.writes == writes


def test_images_get_labels_and_a_latest_that_only_moves_forward(tmp_path, registry, base, docker_client):
    words = ("--to", registry.url, "--only", "*-devel")
    for version, latest in {"1.0rc1": None, "1.10": "1.10", "1.9": "1.10", "2.0.dev1": "1.10"}.items():
        assert release("publish", staged(tmp_path, version, ["cpu"], **base), *words) == 0
        assert registry.content("tiny-cpu-devel", version)
        assert registry.content("tiny-cpu-devel", "latest") == (
            latest and registry.content("tiny-cpu-devel", latest)
        )
    labels = docker_client.images.pull(f"{registry.name}/tiny-cpu-devel", "latest").labels
    assert labels["org.opencontainers.image.version"] == "1.10"
    assert labels["org.opencontainers.image.revision"] == COMMIT

    writes = registry.tripwire.writes
    assert release("publish", tmp_path / "release-1.10", *words) == 0
    assert release("publish", staged(tmp_path, "1.10", ["cpu"], salt="x", **base), *words) == 1
    assert registry.tripwire.writes == writes


def test_a_base_that_is_not_on_the_engine_is_pulled_or_named(tmp_path, registry, base, docker_client, capsys):
    folder, name = staged(tmp_path, variants=["cpu"], **base), base["images"]["toolchain"]
    docker_client.images.get(name).tag(f"{registry.name}/{name}")
    assert "error" not in docker_client.images.push(f"{registry.name}/{name}")
    for each in (name, f"{registry.name}/{name}"):
        docker_client.images.remove(each)
    assert release("images", folder, "--only", "cpu-devel", "--dry-run") == 3
    assert "wheelyard image --with py311-cpu" in capsys.readouterr().err
    Path("wheelyard.toml").write_text(f'registry = "{registry.name}"\n')
    assert release("images", folder, "--only", "cpu-devel") == 0
    assert docker_client.images.get("tiny-cpu-devel:1.0").labels["dev.wheelyard.target"] == "py311-cpu"
    docker_client.images.remove(f"{registry.name}/{name}")


def test_wheels_from_the_host_engine_have_no_images(tmp_path, registry, capsys):
    assert release("publish", staged(tmp_path, engine="host"), "--to", registry.url) == 1
    assert "not built and tested in containers" in capsys.readouterr().err
    assert not registry.files("1.0")


def test_a_token_registry_takes_dockers_login_and_a_denied_push_is_a_failure(
    tmp_path, base, monkeypatch, capsys
):
    folder, tokens = staged(tmp_path, variants=["cpu"], **base), TokenService()
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with serving(tokens), docker_registry(tmp_path, tokens.registry_settings(tmp_path)) as port:

        def publish_as(*credentials):
            logins = {"auths": {f"127.0.0.1:{port}": {"auth": login(*credentials)}}}
            (tmp_path / "config.json").write_text(json.dumps(logins))
            code = release("publish", folder, "--to", f"oci://127.0.0.1:{port}", "--only", "cpu-devel,wheel")
            printed = "".join(capsys.readouterr())
            assert PASSWORD not in printed and login(*credentials) not in printed
            return code, printed

        code, printed = publish_as("writer", f"not-{PASSWORD}")
        assert code == 1 and "docker login" in printed
        code, printed = publish_as("reader")
        assert code == 1 and "docker login" in printed and "assemble" not in printed
        with monkeypatch.context() as patch:
            # As if the right were lost meanwhile. The engine answers 200, and tells of it in its stream.
            patch.setattr(RegistryRepository, "check_may_push", lambda _: None)
            code, printed = publish_as("reader")
        assert code == 1 and "could not push" in printed and "latest" not in printed
        assert publish_as("writer")[0] == 0
        assert "already up to date" in publish_as("reader")[1]


def test_a_registry_with_plain_passwords_takes_dockers_login(tmp_path, monkeypatch):
    folder = staged(tmp_path, variants=["cpu"])
    (tmp_path / "passwords").write_text(
        "writer:$2b$04$s9a6KxKm.V9m.XcUBTSNzOlpJ96FW8Df2f1ALQBOM3lXh2xE2Jxoq\n"
    )
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with docker_registry(
        tmp_path, {"htpasswd": {"realm": "tests", "path": str(tmp_path / "passwords")}}
    ) as port:
        for password, code in ((f"not-{PASSWORD}", 1), (PASSWORD, 0)):
            logins = {"auths": {f"127.0.0.1:{port}": {"auth": login("writer", password)}}}
            (tmp_path / "config.json").write_text(json.dumps(logins))
            words = ["publish", folder, "--to", f"oci://127.0.0.1:{port}", *FILES]
            assert release(*words, "--dry-run") == code and not (tmp_path / "data/docker").exists()
            assert release(*words) == code


@pytest.mark.slow
def test_after_a_kill_at_any_request_each_tag_is_whole_and_latest_comes_last(
    tmp_path, registry, base, launcher
):
    folder = staged(tmp_path, variants=["cpu"], **base)
    # After each write only: a registry checks digests, so half a write is the same as none.
    for moment in itertools.count(2, 2):
        registry.move()
        words = ["publish", folder, "--to", registry.url, "--only", "cpu-devel,wheel,sdist"]
        if not launcher.is_killed(words, moment, registry.tripwire):
            break
        repositories = ("tiny-cpu-devel", "tiny-files")
        versions = [registry.content(repository, "1.0") for repository in repositories]
        assert all(versions) or not any(registry.content(repository, "latest") for repository in repositories)
        assert release(*words) == 0
        assert registry.files("latest") == files(folder)
        image = registry.content("tiny-cpu-devel", "1.0")
        assert image and image == registry.content("tiny-cpu-devel", "latest")
    assert moment > 4 * len(files(folder))
