"""Builds images a layer at a time.

A layer is a container that is filled and committed. That needs no builder, so it is the same on every engine,
and the host's certificates can be mounted while system packages are installed.
"""

from __future__ import annotations

import dataclasses
import fnmatch
import re
import shlex
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import docker

from wheelyard.engines.containers import Containers, bind
from wheelyard.engines.options import EngineOptions
from wheelyard.engines.protocol import Image, Mount
from wheelyard.engines.tags import COMPILE_PYTHON, DEFAULT_BASE, PREFIXES, TaggedLayer, definition, tag_image
from wheelyard.errors import UnusableEnvironment
from wheelyard.files import remove_tree
from wheelyard.run import locks
from wheelyard.run.diagnosis import explain_exit
from wheelyard.run.logs import StepLog
from wheelyard.toolchains import debian
from wheelyard.toolchains.definitions import search_path
from wheelyard.toolchains.lock import LockedEnvironment
from wheelyard.toolchains.lockbook import LockedImage, offline_error

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def follow_transfer(records: Iterable[Mapping[str, Any]]) -> str | None:
    """Read a pull or a push to its end. An engine reports failure inside a reply that began with 200."""
    errors = [str(record["error"]) for record in records if record.get("error")]
    return errors[0] if errors else None


def _hide_apt_settings(log: StepLog) -> None:
    log.hide(debian.host_mirror() or "", "<mirror>")
    log.hide(" ".join(debian.host_proxies().values()), "<proxy>")


def _write_archive(folder: Path, archive: Path, left_out: re.Pattern[str] | None = None) -> None:
    def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if left_out and left_out.match(member.name):
            return None
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = int(member.mtime)
        if left_out:  # readable by whichever user runs the build, whatever the host's umask
            member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        return None if member.isdev() else member

    with tarfile.open(archive, "w", copybufsize=1 << 20) as tar:  # type: ignore[call-overload]
        for child in sorted(folder.iterdir()):
            tar.add(child, child.name, filter=as_root)


class Images:
    def __init__(self, containers: Containers, options: EngineOptions) -> None:
        self._containers = containers
        self._client = containers.client
        self._options = options

    def prepare(self, image: LockedImage, log: StepLog) -> Image:
        tagged = tag_image(image, self._named_base(image.recipe.base, log) if image.recipe.base else None)
        tag = tagged.image.tag
        with locks.hold(self._lock_path(tag)):
            if made := not self._inspect(tag):
                self._make(tag, image, tagged.base_key, tagged.layers, log)
        return dataclasses.replace(tagged.image, made=made)

    def push(self, tag: str, registry: str, log: StepLog) -> None:
        remote = f"{registry.rstrip('/')}/{tag}"
        log.status(f"pushing {remote}")
        self._tag(tag, remote)
        try:
            error = follow_transfer(self._client.push(remote, stream=True, decode=True))
        finally:
            self._client.remove_image(remote)
        if error:
            raise UnusableEnvironment(
                f"could not push {remote}: {error}", "Check the name, and `docker login`."
            )

    def _make(
        self, tag: str, image: LockedImage, base_key: str, layers: list[TaggedLayer], log: StepLog
    ) -> None:
        registry = self._options.registry
        if (
            registry
            and not self._options.offline
            and self._pull_as(f"{registry.rstrip('/')}/{tag}", tag, log)
        ):
            return
        if self._options.offline:
            raise offline_error(f"the image {tag}")
        present = [index for index, layer in enumerate(layers) if self._inspect(layer.tag)]
        if present:
            parent, layers = layers[present[-1]].tag, layers[present[-1] + 1 :]
        else:
            parent = (
                base_key if image.recipe.base else self._default_base(base_key, image.recipe.platform, log)
            )
        for layer in layers:
            with locks.hold(self._lock_path(layer.tag)):
                if not self._inspect(layer.tag):
                    with self._options.slots.take():
                        self._add_layer(parent, layer, image, log)
            parent = layer.tag
        self._tag(parent, tag)

    def _lock_path(self, tag: str) -> Path:
        return self._options.cache / "locks" / re.sub(r"\W", "-", tag)

    def _inspect(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(self._client.inspect_image(name))
        except docker.errors.NotFound:
            return None

    def _tag(self, source: str, name: str) -> None:
        repository, _, tag = name.rpartition(":")
        self._client.tag(source, repository, tag)

    def _pull(self, name: str, log: StepLog) -> bool:
        log.status(f"pulling {name}")
        try:
            error = follow_transfer(self._client.pull(name, stream=True, decode=True))
        except (docker.errors.APIError, docker.errors.DockerException) as refusal:
            error = str(getattr(refusal, "explanation", refusal))
        if error:
            log.line(error)
        return error is None

    def _pull_as(self, name: str, tag: str, log: StepLog) -> bool:
        pulled = self._pull(name, log)
        if pulled:
            self._tag(name, tag)
        return pulled

    def _named_base(self, name: str, log: StepLog) -> str:
        found = self._inspect(name)
        if not found and self._options.pull and not self._options.offline and self._pull(name, log):
            found = self._inspect(name)
        if not found:
            why = (
                "it could not be pulled"
                if self._options.pull and not self._options.offline
                else "pulling is off"
            )
            raise UnusableEnvironment(
                f"the base image {name} is not on the engine, and {why}",
                f"Check its name, or `docker pull {name}`.",
            )
        return str(found["Id"])

    def _default_base(self, key: str, platform: str, log: StepLog) -> str:
        tag = f"wheelyard-base:{key}"
        with locks.hold(self._lock_path(tag)):
            if self._inspect(tag) or (self._options.pull and self._pull_as(DEFAULT_BASE, tag, log)):
                return tag
            why = f"no registry gave {DEFAULT_BASE}" if self._options.pull else "pulling is off"
            self._options.notify(f"Bootstrapping the base image from Debian's packages: {why}.")
            log.status("bootstrapping the base image")
            self._bootstrap(tag, platform, log)
        return tag

    def _bootstrap(self, tag: str, platform: str, log: StepLog) -> None:
        folder = Path(tempfile.mkdtemp(prefix="base-", dir=self._options.scratch))
        archive = folder / "root.tar"
        tool = self._options.plain_cache / "mmdebstrap"
        _hide_apt_settings(log)
        debian.unpack_base_system(platform, tool, folder / "root", log.write)
        _write_archive(folder / "root", archive)
        seed = f"{tag}-unpacked"
        self._import(archive, seed)
        try:
            argv = ["/bin/sh", "-c", definition("bootstrap.sh")]
            with self._containers.created(seed, argv, {"network_mode": "none"}) as container:
                explain_exit(self._containers.follow(container, log), log, "installing the base system")
                with archive.open("wb") as stream:
                    stream.writelines(self._client.export(container))
        finally:
            self._client.remove_image(seed, force=True)
        self._import(archive, tag)
        remove_tree(folder)

    def _import(self, archive: Path, name: str) -> None:
        repository, _, tag = name.partition(":")
        reply = self._client.import_image(str(archive), repository, tag, changes=[f"ENV PATH={_SYSTEM_PATH}"])
        if not self._inspect(name):
            raise UnusableEnvironment(
                f"the engine could not import the base image: {reply}", "Check its disk."
            )

    def _add_layer(self, parent: str, layer: TaggedLayer, image: LockedImage, log: StepLog) -> None:
        folder = Path(tempfile.mkdtemp(prefix="layer-", dir=self._options.scratch))
        try:
            if layer.content.system:
                self._add_system_packages(parent, layer, folder, log)
            else:
                prefixes = {name: image.locks[specs] for name, specs in layer.content.conda.items()}
                self._add_prefixes(parent, layer, prefixes, folder, log)
        finally:
            remove_tree(folder)

    def _add_prefixes(
        self,
        parent: str,
        layer: TaggedLayer,
        prefixes: Mapping[str, LockedEnvironment],
        folder: Path,
        log: StepLog,
    ) -> None:
        from wheelyard.toolchains import conda

        log.status(f"adding {', '.join(prefixes)}")
        for name, environment in prefixes.items():
            conda.install(environment, folder / f"root{PREFIXES}" / name, f"{PREFIXES}/{name}")
        patterns = [line for line in definition("left-out.txt").splitlines() if not line.startswith("#")]
        left_out = re.compile(f"{PREFIXES[1:]}/[^/]+/(?:{'|'.join(map(fnmatch.translate, patterns))})")
        _write_archive(folder / "root", folder / "layer.tar", left_out)
        argv = [f"{PREFIXES}/python/bin/python", "-I", "-c", COMPILE_PYTHON]
        with self._containers.created(parent, argv, {"network_mode": "none"}, user="0") as container:
            with (folder / "layer.tar").open("rb") as archive:
                self._client.put_archive(container, "/", archive)
            if "python" in prefixes:
                explain_exit(self._containers.follow(container, log), log, "compiling Python's library")
            self._commit(container, parent, layer)

    def _add_system_packages(self, parent: str, layer: TaggedLayer, folder: Path, log: StepLog) -> None:
        packages = layer.content.system
        log.status(f"installing {', '.join(packages)}")
        _hide_apt_settings(log)
        downloads = self._options.downloads
        # In a mounted file, because a container's own variables are committed with it.
        env = debian.host_proxies() | downloads.env(lambda mount: mount.inside)
        env["DEBIAN_MIRROR"] = debian.host_mirror() or ""
        (folder / "network.sh").write_text("".join(f"export {n}={shlex.quote(v)}\n" for n, v in env.items()))
        (folder / "install.sh").write_text(definition("system-packages.sh"))
        mounts = [Mount(folder, "/dev/wheelyard/step"), *downloads.mounts]
        host = {"network_mode": "host", "mounts": [bind(mount) for mount in mounts]}
        argv = ["/bin/sh", "/dev/wheelyard/step/install.sh", *packages]
        with self._containers.created(parent, argv, host, user="0") as container:
            ended = self._containers.follow(container, log)
            explain_exit(ended, log, f"installing {', '.join(packages)}", network=True)
            self._commit(container, parent, layer)

    def _commit(self, container: str, parent: str, layer: TaggedLayer) -> None:
        inherited = dict(
            e.split("=", 1) for e in self._client.inspect_image(parent)["Config"].get("Env") or ()
        )
        folders = [f"{PREFIXES}/{name}" for name in layer.content.conda]
        path = search_path(folders, layer.env, inherited.get("PATH", _SYSTEM_PATH))
        env = {"LANG": "C.UTF-8", **inherited, **layer.env, "PATH": path}
        config = {
            "Env": [f"{name}={value}" for name, value in env.items()],
            "Cmd": ["/bin/bash"],
            "Entrypoint": [],
        }
        repository, _, tag = layer.tag.partition(":")
        self._client.commit(container, repository, tag, conf=config)
