"""How a project's workflows get the very wheelyard that wrote them.

They never name it to an index. Whoever held that name there would run code in the job that publishes.
"""

from __future__ import annotations

import importlib.metadata
import io
import json
import re
import zipfile
from dataclasses import dataclass, field

from wheelyard import __version__
from wheelyard.base.errors import UnusableEnvironment
from wheelyard.base.files import sha256_blocks, sha256_json
from wheelyard.base.places import PACKAGE_FOLDER, definitions_folder
from wheelyard.ci.workflows import FOLDER
from wheelyard.inside.record import record_entry, record_file

_WHEEL_FILE = "Wheel-Version: 1.0\nGenerator: wheelyard\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True)
class Pin:
    requirement: str  # for pip, at the top of the repository
    files: dict[str, bytes] = field(default_factory=dict)  # what the repository must keep for it


def own_pin(*, keep_wheel: bool = False) -> Pin:
    """Return the URL that this wheelyard came from if a runner can fetch it, or else a wheel of it."""
    try:
        installed = importlib.metadata.distribution("wheelyard")
    except importlib.metadata.PackageNotFoundError:
        raise UnusableEnvironment(
            "wheelyard is not installed, so the workflows cannot be given a copy of it",
            "Install it with pip, or pass --no-workflows.",
        ) from None
    if not keep_wheel and (address := _fixed_address(installed)):
        return Pin(f"wheelyard @ {address}")
    name, content = _repack(installed)
    return Pin(f"./{FOLDER}/{name}", {f"{FOLDER}/{name}": content})


def _fixed_address(installed: importlib.metadata.Distribution) -> str | None:
    """Return a URL that needs no login and whose content cannot change, from the PEP 610 record."""
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if not re.fullmatch(r"https://[^/@]+/[^?#]*", url) or "subdirectory" in origin:
        return None
    if origin.get("vcs_info", {}).get("vcs") == "git":
        return f"git+{url}@{origin['vcs_info']['commit_id']}"
    if digest := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        return f"{url}#sha256={digest}"
    return None


def _package_files() -> dict[str, bytes]:
    """Read from their folders, since the record of an editable installation lists none of them."""
    files = {}
    for folder, prefix in ((PACKAGE_FOLDER, "wheelyard"), (definitions_folder(), "wheelyard/docker")):
        for path in folder.rglob("*"):
            name = path.relative_to(folder)
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
                files[f"{prefix}/{name.as_posix()}"] = path.read_bytes()
    return dict(sorted(files.items()))


def _repack(installed: importlib.metadata.Distribution) -> tuple[str, bytes]:
    """Pack the installed wheelyard, and return the wheel's name and bytes.

    The version includes a digest of the content, or pip would keep an older copy in place.
    """
    members = _package_files()
    digests = {name: sha256_blocks([content]) for name, content in members.items()}
    version = f"{__version__}+h{sha256_json([digests, installed.requires])[:10]}"
    info = f"wheelyard-{version}.dist-info"

    metadata = installed.read_text("METADATA") or ""
    texts = {
        "METADATA": re.sub(r"(?m)^Version: .*", f"Version: {version}", metadata, count=1),
        "WHEEL": _WHEEL_FILE,
        "entry_points.txt": installed.read_text("entry_points.txt"),
        "licenses/LICENSE": installed.read_text("licenses/LICENSE"),
    }
    members |= {f"{info}/{name}": text.encode() for name, text in texts.items() if text}
    entries = [record_entry(name, [content]) for name, content in members.items()]
    members[f"{info}/RECORD"] = record_file(f"{info}/RECORD", entries)

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"wheelyard-{version}-py3-none-any.whl", packed.getvalue()
