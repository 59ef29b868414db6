"""A release's images. Nothing is compiled: `devel` is the toolchain that built the wheel, and `runtime` is
the image that it was tested in, with that very wheel installed."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from packaging.utils import canonicalize_name

from wheelyard.config.load import Project
from wheelyard.config.model import Settings
from wheelyard.engines.connect import connect_docker
from wheelyard.engines.containers import Containers, bind, engine_errors
from wheelyard.engines.downloads import Downloads, read_downloads
from wheelyard.engines.images import follow_transfer
from wheelyard.engines.protocol import Mount
from wheelyard.engines.tags import PREFIXES
from wheelyard.errors import UnusableEnvironment, WheelyardError
from wheelyard.files import remove_tree, sha256_json
from wheelyard.release import archives
from wheelyard.release.destinations.base import without_secrets
from wheelyard.release.manifest import Manifest, ReleaseTarget
from wheelyard.run import owner
from wheelyard.run.cache import Cache
from wheelyard.run.diagnosis import explain_exit
from wheelyard.run.logs import Redactor, StepLog

TITLE_LABEL = "org.opencontainers.image.title"
VERSION_LABEL = "org.opencontainers.image.version"
INPUTS_LABEL = "dev.wheelyard.inputs"
USER_ID = 10001
SMOKE_SECONDS = 600
_STEP = "/dev/wheelyard/step"
_INSTALLER = f"{PREFIXES}/uv"
_HOME = "/home/app"
_INSTALL = f"""\
set -eu
. {_STEP}/network.sh
uv pip install --system --no-cache --no-python-downloads "$@"
rm -rf {_INSTALLER}
echo 'app:x:{USER_ID}:{USER_ID}::{_HOME}:/bin/sh' >>/etc/passwd
echo 'app:x:{USER_ID}:' >>/etc/group
mkdir -p {_HOME}
chown {USER_ID}:{USER_ID} {_HOME}
"""


@dataclass(frozen=True)
class Image:
    kind: str  # "runtime" or "devel"
    target: ReleaseTarget
    wheel: Path
    base: str
    repository: str
    tag: str
    labels: dict[str, str]

    @property
    def local_name(self) -> str:
        return f"{self.repository}:{self.tag}"


def version_tag(manifest: Manifest) -> str:
    return manifest.version.replace("!", "_")


def _source_address(facts: archives.WheelFacts) -> str | None:
    """GitHub's registry links an image to the repository that this label names."""
    server, repository = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
    return f"{server}/{repository}" if server and repository else facts.source


def describe(manifest: Manifest, name: str, folder: Path) -> Image:
    """`name` is like `cuda12-runtime`. Of that variant's targets, the newest Python's is used."""
    flavour, _, kind = name.rpartition("-")
    target = max((t for t in manifest.targets if t.flavour == flavour), key=lambda each: each.python_order)
    base = target.images.get("test" if kind == "runtime" else "toolchain")
    if target.engine != "docker" or not base:
        raise WheelyardError(
            f"{target.id} was not built and tested in containers, so it has no {kind} image",
            "Run it with --engine docker, or leave images out: --only wheel,sdist,artifact",
        )
    facts = archives.read_wheel(folder / target.wheel)
    repository = re.sub(r"[._]{2,}|[._]-", "-", f"{canonicalize_name(manifest.name)}-{name}".lower())
    labels = {
        TITLE_LABEL: repository,
        VERSION_LABEL: manifest.version,
        "org.opencontainers.image.revision": manifest.commit,
        "org.opencontainers.image.description": facts.summary,
        "org.opencontainers.image.licenses": facts.license,
        "org.opencontainers.image.source": _source_address(facts),
        "dev.wheelyard.target": target.id,
        "dev.wheelyard.outcome": target.outcome,
        INPUTS_LABEL: sha256_json([kind, base, target.sha256]),
    }
    stated = {label: value for label, value in labels.items() if value}
    return Image(kind, target, folder / target.wheel, base, repository, version_tag(manifest), stated)


@contextlib.contextmanager
def _engine() -> Iterator[docker.APIClient]:
    try:
        client = connect_docker()
    except UnusableEnvironment as error:
        raise UnusableEnvironment(
            error.cause, "Start Docker, or leave images out: --only wheel,sdist,artifact"
        ) from error
    with contextlib.closing(client), engine_errors():
        yield client


def _inspect(client: docker.APIClient, name: str) -> dict[str, Any] | None:
    try:
        return dict(client.inspect_image(name))  # type: ignore[no-untyped-call,unused-ignore]
    except docker.errors.NotFound:
        return None


def _missing_base(image: Image, why: str) -> UnusableEnvironment:
    selector = ",".join((image.target.id, *image.target.profiles))
    return UnusableEnvironment(
        f"{image.local_name} stands on {image.base}, which is not on the engine{why}",
        f"At the released commit, run: wheelyard image --with {selector}",
    )


def check_can_be_made(image: Image, project: Project) -> None:
    with _engine() as client:
        if not project.settings().registry and not _inspect(client, image.base):
            raise _missing_base(image, "")


def _base_config(client: docker.APIClient, image: Image, registry: str | None) -> dict[str, Any]:
    if registry and not _inspect(client, image.base):
        remote = f"{registry.rstrip('/')}/{image.base}"
        try:
            error = follow_transfer(client.pull(remote, stream=True, decode=True))
        except docker.errors.APIError as refusal:
            error = str(refusal.explanation)
        if error:
            raise _missing_base(image, f" or in {registry} ({without_secrets(error)})")
        repository, _, tag = image.base.rpartition(":")
        client.tag(remote, repository, tag)
    found = _inspect(client, image.base)
    if found is None:
        raise _missing_base(image, "")
    return dict(found["Config"])


@dataclass(frozen=True)
class _Workshop:
    containers: Containers
    folder: Path  # in the cache, which the engine can mount
    downloads: Downloads
    log: StepLog

    def failure(self, error: WheelyardError) -> WheelyardError:
        ending = "".join(f"\n  | {line}" for line in self.log.tail().splitlines()[-15:])
        return type(error)(error.cause + ending, error.remedy)


@contextlib.contextmanager
def _workshop(client: docker.APIClient) -> Iterator[_Workshop]:
    cache, downloads = Cache.locate(), read_downloads()
    with contextlib.ExitStack() as stack:
        stack.enter_context(cache.claimed(on_wait=lambda: None))
        folder = cache.plain / "work" / f"{owner.run_name()}-image"
        folder.mkdir(parents=True)
        stack.callback(remove_tree, folder)
        log = stack.enter_context(contextlib.closing(StepLog(folder / "log", Redactor(downloads.redactions))))
        containers = stack.enter_context(contextlib.closing(Containers(client)))
        workshop = _Workshop(containers, folder, downloads, log)
        try:
            yield workshop
        except WheelyardError as error:
            raise workshop.failure(error) from error


def _install(workshop: _Workshop, image: Image, settings: Settings, archive: Path) -> None:
    """Write the whole file system of the base with the wheel installed to `archive`."""
    downloads, folder = workshop.downloads, workshop.folder
    # In a mounted file, so that `docker inspect` shows no proxy's password.
    env = downloads.env(lambda mount: mount.inside)
    if settings.index:
        env["UV_INDEX"] = " ".join(filter(None, (settings.index, env.get("UV_INDEX"))))
    (folder / "network.sh").write_text("".join(f"export {n}={shlex.quote(v)}\n" for n, v in env.items()))
    shutil.copyfile(image.wheel, folder / image.wheel.name)
    host = {"network_mode": "host", "mounts": [bind(m) for m in (Mount(folder, _STEP), *downloads.mounts)]}
    options = ["--no-index"] if downloads.no_index else []
    argv = ["/bin/sh", "-c", _INSTALL, "sh", *options, f"{_STEP}/{image.wheel.name}"]
    with workshop.containers.created(image.base, argv, host, user="0") as container:
        ended = workshop.containers.follow(container, workshop.log)
        explain_exit(ended, workshop.log, f"installing {image.wheel.name}", network=True)
        with archive.open("wb") as stream:
            stream.writelines(workshop.containers.client.export(container))


def _smoke_test(workshop: _Workshop, image: Image, candidate: str, code: str | None) -> None:
    """As the image's own user, with no network."""
    code = code or "\n".join(f"import {name}" for name in archives.top_level_modules(image.wheel))
    with workshop.containers.created(
        candidate, ["python", "-c", code], {"network_mode": "none"}
    ) as container:
        if workshop.containers.follow(container, workshop.log, SMOKE_SECONDS).code:
            raise WheelyardError(
                f"the smoke test of {image.local_name} failed",
                "Declare what is missing among the wheel's dependencies, or change `release.smoke`.",
            )


def _settings_of(project: Project, target: ReleaseTarget) -> Settings:
    words = target.id.split("-")
    axes = {axis: word for axis, values in project.axes.items() for word in words if word in values}
    return project.merged((), target.variant if target.variant in project.variants else None, axes).settings


def _make_devel(workshop: _Workshop, image: Image, base: dict[str, Any]) -> str:
    config = {"Env": base["Env"], "Cmd": base["Cmd"], "Entrypoint": [], "Labels": image.labels}
    with workshop.containers.created(image.base, base["Cmd"], {"network_mode": "none"}) as container:
        return str(workshop.containers.client.commit(container, conf=config)["Id"])


def _instruction(keyword: str, name: str, value: str) -> str:
    """A line of a Dockerfile in which `value` stays text."""
    escaped = re.sub(r'[\\"$]', r"\\\g<0>", re.sub(r"\s*[\r\n]\s*", " ", value))
    return f'{keyword} {name}="{escaped}"'


def _make_runtime(workshop: _Workshop, image: Image, settings: Settings, base: dict[str, Any]) -> str:
    """Flattened into one layer, since only that takes the installer's bytes out again."""
    client, archive = workshop.containers.client, workshop.folder / "root.tar"
    _install(workshop, image, settings, archive)
    env = (each.replace(f"{_INSTALLER}/bin:", "").split("=", 1) for each in base["Env"])
    changes = [f"USER {USER_ID}:{USER_ID}", f"WORKDIR {_HOME}", 'CMD ["python"]']
    changes += (_instruction("ENV", name, value) for name, value in env)
    changes += (_instruction("LABEL", name, value) for name, value in image.labels.items())
    reply = client.import_image(str(archive), changes=changes)
    if not (imported := re.search(r"sha256:[0-9a-f]{64}", reply)):
        raise UnusableEnvironment(
            f"the engine could not import {image.local_name}: {reply}", "Check its disk."
        )
    candidate = imported[0]
    try:
        _smoke_test(workshop, image, candidate, settings.release.smoke)
    except BaseException:
        client.remove_image(candidate, force=True)
        raise
    return candidate


def assemble(image: Image, project: Project) -> None:
    """Leave the image on the engine under its local name. One that fails its smoke test gets no name."""
    settings = _settings_of(project, image.target)
    with _engine() as client, _workshop(client) as workshop:
        base = _base_config(client, image, settings.registry)
        if image.kind == "devel":
            made = _make_devel(workshop, image, base)
        else:
            made = _make_runtime(workshop, image, settings, base)
        replaced = _inspect(client, image.local_name)
        client.tag(made, image.repository, image.tag)
        if replaced and replaced["RepoTags"] == [image.local_name] and INPUTS_LABEL in _labels(replaced):
            with contextlib.suppress(docker.errors.APIError):  # a container may be using it
                client.remove_image(replaced["Id"])


def _labels(inspected: dict[str, Any]) -> dict[str, str]:
    return inspected["Config"].get("Labels") or {}


def push(image: Image, repository: str) -> None:
    remote = f"{repository}:{image.tag}"
    with _engine() as client:
        client.tag(image.local_name, repository, image.tag)
        try:
            error = follow_transfer(client.push(repository, image.tag, stream=True, decode=True))
        finally:
            client.remove_image(remote)
    if error:
        raise WheelyardError(
            f"could not push {remote}: {without_secrets(error)}",
            "Check the name and `docker login`, then run the same command again.",
        )
