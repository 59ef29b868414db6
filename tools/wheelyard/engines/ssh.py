"""Tests on a machine that is reached by ssh. It has no containers, so the image's prefixes are sent there.

It needs a shell, tar and glibc. Resolving and installing stay on this machine, so it needs no network.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
import tarfile
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath
from types import SimpleNamespace

from wheelyard.base.errors import UnusableEnvironment
from wheelyard.base.files import sha256_json
from wheelyard.base.locks import Slots
from wheelyard.base.logs import StepLog
from wheelyard.base.platforms import Platform
from wheelyard.config.remote import SshAddress
from wheelyard.engines.channels import Channels
from wheelyard.engines.diagnosis import tells_of_full_disk
from wheelyard.engines.host import MACHINE_VARIABLES, image_in_folders
from wheelyard.engines.network import strip_credentials
from wheelyard.engines.protocol import Capabilities, EngineOptions, Image, SandboxSpec
from wheelyard.engines.sandbox import (
    AgentSandbox,
    AgentSetup,
    boot_command,
    connection_lost,
    remote_disk_full,
)
from wheelyard.engines.ssh_client import SshClient, SshCommand
from wheelyard.gpu import devices
from wheelyard.gpu.devices import Gpu
from wheelyard.toolchains import conda, installer
from wheelyard.toolchains.lock import LockedEnvironment
from wheelyard.toolchains.lock_resolver import LockedImage

_OLDEST_GLIBC = (2, 28)
_SURVEY = f"""
say() {{ sed "s/^/wheelyard $1 /"; }}
cache=${{XDG_CACHE_HOME:-$HOME/.cache}}/wheelyard-far
echo; echo "$cache" | say cache
uname -n | say name
uname -sm | say platform
getconf GNU_LIBC_VERSION | say libc
nproc | say cpus
ls "$cache/prefixes" 2>/dev/null | say prefix
nearest=$cache; until test -d "$nearest"; do nearest=$(dirname "$nearest"); done
df -Pk "$nearest" | tail -n 1 | say disk
env | grep -E '^({MACHINE_VARIABLES})=' | say variable
nvidia-smi {" ".join(devices.NVIDIA_QUERY)} 2>/dev/null | say nvidia
grep -h gfx_target_version /sys/class/kfd/kfd/topology/nodes/*/properties 2>/dev/null | say amd
"""
# Reads the installer from its input. A prefix is whole or absent, and another run may get there first.
_INSTALL = (
    'prefix=$1 subdir=$2; shift 4; mkdir -p "${prefix%/*}" && partial=$(mktemp -d "$prefix.XXXXXX") || exit; '
    "trap 'rm -rf \"$partial\"' EXIT HUP TERM; "
    'tar -xf - --no-same-owner -C "$partial" && '
    f'sh "$partial/{installer.SCRIPT}" "$subdir" "$partial/prefix" "$prefix" "$@" >&2 && '
    '{ test -d "$prefix" || mv -T "$partial/prefix" "$prefix"; }'
)


@dataclass(frozen=True)
class MachineFacts:
    """What a login shows of the remote machine."""

    name: str
    platform: Platform
    libc: str
    cpus: int
    cache: str
    free_bytes: int | None
    prefixes: frozenset[str]
    variables: dict[str, str]
    gpus: tuple[Gpu, ...]

    def obstacle(self, platform: Platform) -> str | None:
        """Return why the machine cannot run a wheel for `platform`, or None if it can."""
        if self.platform != platform:
            return f"it is {self.platform}, and the wheel is for {platform}"
        if tuple(map(int, re.findall(r"\d+", self.libc)[:2])) < _OLDEST_GLIBC:
            return f"it has {self.libc or 'no glibc'}, and wheelyard's Python needs glibc 2.28"
        return None


def log_in(address: SshAddress) -> tuple[SshClient, MachineFacts]:
    client = SshClient(address, _SURVEY)
    said: dict[str, list[str]] = defaultdict(list)
    for subject, text in re.findall(r"^wheelyard (\w+) (.*)$", client.output, re.MULTILINE):
        said[subject].append(text)

    def first(subject: str) -> str:
        return next(iter(said[subject]), "")

    system, _, machine = first("platform").lower().partition(" ")
    free = re.search(r"(\d+) +\d+% ", first("disk"))
    amd = [int(version) for version in re.findall(r"\d+", " ".join(said["amd"]))]
    return client, MachineFacts(
        name=first("name"),
        platform=Platform(system, machine),
        libc=first("libc"),
        cpus=int(first("cpus")) if first("cpus").isdigit() else 1,
        cache=first("cache"),
        free_bytes=int(free[1]) * 1024 if free else None,
        prefixes=frozenset(said["prefix"]),
        variables=strip_credentials(dict(line.split("=", 1) for line in said["variable"] if "=" in line)),
        gpus=(*devices.read_nvidia_gpus("\n".join(said["nvidia"])), *devices.amd_gpus_of(amd)),
    )


class SshEngine:
    name = "ssh"
    capabilities = Capabilities(container_images=False, local_toolkits=False)
    shards = 1

    def __init__(self, address: SshAddress, options: EngineOptions) -> None:
        """Log in to the remote host. Raises UnusableEnvironment."""
        self._options = options
        self._client, self._survey = log_in(address)
        self._channels = Channels()
        self._prefixes = set(self._survey.prefixes)
        self._sending = threading.Lock()
        self._slots = Slots(self._survey.cpus)
        survey = self._survey
        self.platform = survey.platform
        state = [
            survey.name,
            survey.libc,
            survey.variables,
            [dataclasses.astuple(gpu) for gpu in survey.gpus],
        ]
        self.machine = f"{address} {sha256_json(state)[:12]}"

    def identify(self, locked: LockedImage, log: StepLog) -> Image:
        if locked.recipe.target_platform == self._survey.platform:
            locked = locked.without_emulator()
        if obstacle := self._survey.obstacle(locked.recipe.platform):
            raise UnusableEnvironment(
                f"{self._client.address} cannot run the tests: {obstacle}", "Name another."
            )
        return image_in_folders(locked, PurePosixPath(self._survey.cache, "prefixes"), self._survey.variables)

    def make(self, image: Image, log: StepLog) -> bool:
        made = False
        for name, environment in image.locked.prefixes.items():
            prefix = PurePosixPath(image.prefixes[name])
            with self._sending:
                if prefix.name not in self._prefixes:
                    log.status(f"sending {name} to {self._client.address}")
                    self._send_prefix(environment, prefix)
                    self._prefixes.add(prefix.name)
                    made = True
        return made

    def push(self, image: Image, registry: str, log: StepLog) -> None:
        raise AssertionError("only the engine that builds is asked to push")

    def reserve(self, jobs: int) -> contextlib.AbstractContextManager[int]:
        return self._slots.take(jobs)

    def open(self, spec: SandboxSpec) -> AgentSandbox:
        place = AgentSetup(
            route=self.name,
            address=str(self._client.address),
            cache=self._survey.cache,
            in_image=False,
            env={**spec.image.env, **dict(spec.secrets)},
        )

        def connect() -> contextlib.AbstractContextManager[SshCommand]:
            return contextlib.nullcontext(self._client.start(boot_command(spec.image.python)))

        return AgentSandbox(spec, place, connect, self._channels, self._options)

    def close(self) -> None:
        self._channels.close()
        self._client.close()

    def _send_prefix(self, environment: LockedEnvironment, prefix: PurePosixPath) -> None:
        conda.download(environment.packages)  # so that the connection does not wait for it
        arguments = installer.install_arguments(environment, "", str(prefix))
        installing = self._client.start(["sh", "-c", _INSTALL, "sh", str(prefix), *arguments])
        with self._channels.watch(installing):
            with (
                contextlib.suppress(ConnectionError, TimeoutError),  # its exit says why
                tarfile.open(fileobj=SimpleNamespace(write=installing.send), mode="w|") as archive,
            ):
                installer.add_installer(archive, "", [environment], self.platform)
            if installing.finish() == 0:
                return
            self._channels.stop_if_closed()
            why, address = installing.why_lost(), str(self._client.address)
        if tells_of_full_disk(why):
            raise remote_disk_full(address, self._survey.cache)
        raise connection_lost(address, why)
