"""Packs files into a valid wheel, which a test may then spoil."""

import base64
import hashlib
import zipfile
from pathlib import Path

LINUX = "py3-none-manylinux_2_28_x86_64"
INFO = "demo-1.0.dist-info"


def record_line(path, content, algorithm="sha256"):
    digest = base64.urlsafe_b64encode(hashlib.new(algorithm, content).digest()).decode().rstrip("=")
    return f"{path},{algorithm}={digest},{len(content)}\n"


def wheel_members(files, tag=LINUX):
    """`files` maps a member to its bytes, its text or a file; None leaves a standard member out."""
    members = {
        "demo/__init__.py": "",
        f"{INFO}/METADATA": "Metadata-Version: 2.4\nName: demo\nVersion: 1.0\n",
        f"{INFO}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        **files,
    }
    members = {path: _as_bytes(content) for path, content in members.items() if content is not None}
    lines = [record_line(path, content) for path, content in members.items()]
    return {f"{INFO}/RECORD": "".join([*lines, f"{INFO}/RECORD,,\n"]).encode(), **members}


def _as_bytes(content):
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content


def pack(folder, members, tag=LINUX, compression=zipfile.ZIP_DEFLATED):
    path = folder / f"demo-1.0-{tag}.whl"
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return path


def make_wheel(folder, files, tag=LINUX):
    return pack(folder, wheel_members(files, tag), tag)
