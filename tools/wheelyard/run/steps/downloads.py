"""Fetches what a build needs from the network, so that the build itself needs none.

The build's key holds only their digests. The executor runs these steps when the build turns out to have work.
"""

from __future__ import annotations

import io
import os
import shutil
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from wheelyard.base.errors import BrokenClaim, UnusableEnvironment, WheelyardError, offline_error
from wheelyard.base.files import remove_tree, sha256_file
from wheelyard.base.git import GitFailed, ask_git, git
from wheelyard.config.downloads import Component
from wheelyard.engines.diagnosis import tells_of_no_network
from wheelyard.engines.network import NetworkSettings
from wheelyard.inside.wheelyard_steps.jobs import DOWNLOADED_FILE, CratesJob
from wheelyard.project.crates import lock_files
from wheelyard.project.sources import Snapshot
from wheelyard.run.steps import code
from wheelyard.run.steps.files import Folder
from wheelyard.run.steps.sandbox import NoResult, StepSandbox
from wheelyard.run.steps.step import SandboxInputs, Step, unkeyed

MAX_BYTES = 20 * 10**9
_SILENCE_SECONDS = 120
_CHECK_THE_NETWORK = "Check the connection, HTTPS_PROXY and SSL_CERT_FILE."
_BAD_ARCHIVE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    # Members that contradict each other, such as a file and a directory of one name.
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    shutil.SameFileError,
)


@dataclass(frozen=True, kw_only=True)
class DownloadInputs:
    wanted: Component
    unpack: bool
    network: NetworkSettings = unkeyed()
    offline: bool = unkeyed()

    @property
    def components(self) -> tuple[Component, ...]:
        return (self.wanted,)

    @property
    def step(self) -> Step[DownloadInputs, Downloaded]:
        return DOWNLOAD


@dataclass(frozen=True, kw_only=True)
class CrateInputs(SandboxInputs):
    components: tuple[Component, ...]
    source: Snapshot = unkeyed()  # cargo reads it, and may then fetch nothing but what the locks name
    offline: bool = unkeyed()

    @property
    def step(self) -> Step[CrateInputs, Downloaded]:
        return CRATES


@dataclass(frozen=True)
class Downloaded:
    tree: Folder


def _fetch_file(wanted: Component, destination: Path, network: NetworkSettings) -> None:
    import requests

    # Some servers call a .tar.gz a compressed .tar. Its digest is that of the bytes as they come.
    headers = {"Accept-Encoding": "identity"}
    # requests reads the proxy variables and netrc by itself, but not SSL_CERT_FILE or pip's settings.
    files = {name: str(path) for name, path in network.files.items()}
    with requests.get(
        wanted.address,
        headers=headers,
        stream=True,
        timeout=_SILENCE_SECONDS,
        verify=files.get("certificates.pem", True),
        cert=files.get("client.pem"),
    ) as reply:
        if not reply.ok:
            kind = WheelyardError if reply.status_code < 500 else UnusableEnvironment
            raise kind(f"{wanted.address} answered {reply.status_code}", "Check it in `build.download`.")
        with destination.open("wb") as stream:
            for block in reply.raw.stream(1 << 20, decode_content=False):
                stream.write(block)
                _check_size(wanted, stream.tell())
    if (found := sha256_file(destination)) != wanted.sha256:
        raise BrokenClaim(
            "source",
            f"{wanted.address} has the SHA-256 digest {found}, and the settings say {wanted.sha256}",
            "Nothing of it was kept. Change `sha256` only if you know why the file has changed.",
        )


def _check_size(wanted: Component, size: int) -> None:
    if size > MAX_BYTES:
        raise WheelyardError(f"{wanted.address} holds more than {MAX_BYTES:,} bytes", "Name a smaller one.")


def _extract_tar(tar: tarfile.TarFile, folder: Path) -> None:
    """Extract files, directories and links, and refuse any member that leads out of `folder`.

    tarfile's own `filter` argument does this too, but Debian 12's Python 3.11 does not have it.
    """

    def checked(path: Path, member: tarfile.TarInfo) -> Path:
        resolved = Path(os.path.realpath(path))
        if not resolved.is_relative_to(folder):
            raise tarfile.TarError(f"{member.name} leads outside the archive")
        return resolved

    links = {}
    for member in tar:
        path = checked(folder / member.name.lstrip("/"), member)
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
        elif member.issym():
            links[path] = member
        elif member.isfile() or member.islnk():
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.islnk():
                shutil.copyfile(checked(folder / member.linkname.lstrip("/"), member), path)
            else:
                with path.open("wb") as stream:
                    shutil.copyfileobj(tar.extractfile(member) or io.BytesIO(), stream)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
        else:
            raise tarfile.TarError(f"{member.name} is a device or a pipe")
    # Symbolic links come last, so that nothing is written through one. Where one leads depends on the others.
    for path, member in links.items():
        if any(parent in links for parent in path.parents):
            raise tarfile.TarError(f"{member.name} is a link inside another link")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(member.linkname)
    for path, member in links.items():
        checked(path, member)


def _unpack(wanted: Component, file: Path, folder: Path) -> Path:
    """Gives the folder of its files, which is the archive's top one if it has just that."""
    folder.mkdir()
    try:
        if tarfile.is_tarfile(file):
            with tarfile.open(file) as tar:
                _check_size(wanted, sum(member.size for member in tar))
                _extract_tar(tar, folder.resolve())
        else:
            with zipfile.ZipFile(file) as archive:
                _check_size(wanted, sum(member.file_size for member in archive.infolist()))
                for member in archive.infolist():
                    path = Path(archive.extract(member, folder))
                    if member.external_attr >> 16 & 0o100:
                        path.chmod(0o755)
    except _BAD_ARCHIVE as error:
        raise WheelyardError(
            f"{wanted.address} cannot be unpacked: {error}", "To keep it as a file, set `unpack = false`."
        ) from error
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink() else folder


def _git_variables(wanted: Component, folder: Path, network: NetworkSettings) -> dict[str, str]:
    """Give git the machine's certificates, unless its own settings name some."""
    variables = {"GIT_TERMINAL_PROMPT": "0"}
    for file, variable, option in (
        ("certificates.pem", "GIT_SSL_CAINFO", "http.sslCAInfo"),
        ("client.pem", "GIT_SSL_CERT", "http.sslCert"),
    ):
        is_set = variable in os.environ or ask_git(folder, "config", "--get-urlmatch", option, wanted.address)
        if file in network.files and not is_set:
            variables[variable] = str(network.files[file])
    return variables


def _fetch_commit(wanted: Component, folder: Path, network: NetworkSettings) -> None:
    variables = _git_variables(wanted, folder, network)

    def run(*arguments: str) -> None:
        git(folder, "-c", "core.autocrlf=false", *arguments, env=variables)

    run("init", "--quiet")
    run("remote", "add", "--", "origin", wanted.address)
    try:
        run("fetch", "--quiet", "--depth=1", "origin", wanted.version)
    except GitFailed:  # not every server gives out a single commit
        run("fetch", "--quiet", "--tags", "origin")
    run("checkout", "--quiet", "--detach", wanted.version)
    run("submodule", "--quiet", "update", "--init", "--recursive")
    for history in list(folder.rglob(".git")):
        remove_tree(history)


def _download(inputs: DownloadInputs, sandbox: StepSandbox) -> Downloaded:
    import requests
    import urllib3

    wanted = inputs.wanted
    if inputs.offline:
        raise offline_error(wanted.address)
    sandbox.log.status(f"downloading {wanted.address}")
    tree = sandbox.new_folder("tree")
    try:
        if wanted.kind == "git":
            _fetch_commit(wanted, tree.path, inputs.network)
            return Downloaded(tree)
        _fetch_file(wanted, tree.path / DOWNLOADED_FILE, inputs.network)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause = f"could not download {wanted.address}: {type(error).__name__}"
        raise UnusableEnvironment(cause, _CHECK_THE_NETWORK) from error
    except GitFailed as error:
        cause = f"could not get {wanted.version} from {wanted.address}: {error.reason}"
        if tells_of_no_network(error.reason):
            raise UnusableEnvironment(cause, _CHECK_THE_NETWORK) from error
        raise WheelyardError(cause, "Check `git` and `commit` in `build.download`.") from error
    if not inputs.unpack:
        return Downloaded(tree)
    unpacked = sandbox.new_folder("tree")
    files = _unpack(wanted, tree.path / DOWNLOADED_FILE, tree.path / "unpacked")
    unpacked.path.rmdir()
    shutil.move(files, unpacked.path)
    return Downloaded(unpacked)


def _fetch_crates(inputs: CrateInputs, sandbox: StepSandbox) -> Downloaded:
    if inputs.offline:
        raise offline_error("a crate of Cargo.lock")
    sandbox.log.status("downloading the crates of Cargo.lock")
    sandbox.put("src", inputs.source)
    job = CratesJob([f"src/{name.removesuffix('.lock')}.toml" for name in lock_files(inputs.source)])
    sandbox.check(sandbox.run("rust.fetch_crates", job, NoResult))
    return Downloaded(sandbox.get("out", "tree"))


DOWNLOAD = Step(name="download", produce=_download, result_type=Downloaded, code=code.DOWNLOAD)
CRATES = Step(name="crates", produce=_fetch_crates, result_type=Downloaded, code=code.CRATES)
