"""The runtime image of a wheel for another machine, assembled here without running any program of that one.

It has two layers: that machine's base system, and the Python that tested the wheel, with the wheel installed.
"""

from __future__ import annotations

import contextlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelyard.base.errors import UnusableEnvironment
from wheelyard.base.files import sha256_file
from wheelyard.base.logs import StepLog
from wheelyard.base.platforms import Platform
from wheelyard.config.model import Settings
from wheelyard.engines.docker.containers import Containers
from wheelyard.engines.docker.images import Images, TransferFailed
from wheelyard.engines.docker.layers import DEFAULT_BASE, PREFIXES
from wheelyard.inside.wheelyard_steps.jobs import EMULATED_PROCESSOR
from wheelyard.store.cache import Cache
from wheelyard.toolchains import debian

STAGING = "/guest"  # where docker/runtime-guest.sh gathers the second layer, and where both are tried
_PATH = f"{PREFIXES}/python/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def write_base_layer(
    platform: Platform, settings: Settings, images: Images, containers: Containers, path: Path, log: StepLog
) -> None:
    """With no registry it is Debian's packages as they unpack, which is enough for Python but not for apt."""
    name = settings.test.base or DEFAULT_BASE
    if settings.pull:
        with contextlib.suppress(TransferFailed), images.pulled_for(name, platform) as image:
            with containers.created(image, ["/bin/sh"], platform=platform) as container:
                containers.export(container, path)
            return
    if settings.test.base:
        raise UnusableEnvironment(f"could not pull {name} for {platform}", "Check `test.base` and `pull`.")
    root = path.with_suffix("")
    debian.unpack_base_system(platform, Cache.locate().plain / "mmdebstrap", root, log)

    def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if member.isdev() or member.name.startswith(("var/cache/", "var/lib/apt/", "usr/share/locale")):
            return None
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(path, "w") as layer:
        for child in sorted(root.iterdir()):
            layer.add(child, child.name, filter=wanted)


def take_staged_layer(archive: Path, path: Path) -> None:
    """`archive` is the folder `STAGING`, as an engine packs it."""
    prefix = f"{STAGING[1:]}/"
    with tarfile.open(archive) as staged, tarfile.open(path, "w") as layer:
        for member in staged:
            if member.name.startswith(prefix):
                content = staged.extractfile(member) if member.isfile() else None
                member.name = member.name.removeprefix(prefix)
                member.linkname = member.linkname.removeprefix(prefix)
                member.pax_headers = {}
                layer.addfile(member, content)


def smoke_command(platform: Platform, code: str) -> list[str]:
    """For a container that has an emulator, and both layers in `STAGING`."""
    emulator = f"{PREFIXES}/emulator/bin/qemu-execve-{platform.machine}"
    python = f"{STAGING}{PREFIXES}/guest/bin/python"
    return [emulator, "-cpu", EMULATED_PROCESSOR, "-L", STAGING, python, "-I", "-c", code]


def write_image(
    platform: Platform, layers: Sequence[Path], user: int, home: str, labels: Mapping[str, str], path: Path
) -> None:
    """As `docker save` would. An image that is imported from a file system gets the engine's own platform."""
    description = {
        "architecture": platform.architecture,
        "os": platform.system,
        "config": {
            "User": f"{user}:{user}",
            "WorkingDir": home,
            "Cmd": ["python"],
            "Env": [f"PATH={_PATH}", "LANG=C.UTF-8", f"HOME={home}", "USER=app"],
            "Labels": dict(labels),
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256_file(layer)}" for layer in layers]},
    }
    listing = [{"Config": "config.json", "Layers": [layer.name for layer in layers]}]
    with tarfile.open(path, "w") as archive:
        for name, document in (("config.json", description), ("manifest.json", listing)):
            content, member = json.dumps(document).encode(), tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for layer in layers:
            archive.add(layer, layer.name)
