"""Debian's packages without a registry, without root, and without installing anything on the host."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from wheelyard.base import process
from wheelyard.base.errors import UnusableEnvironment, disk_full
from wheelyard.base.files import remove_tree
from wheelyard.base.logs import StepLog
from wheelyard.base.platforms import Platform

SUITE = "trixie"
_NO_BOOTSTRAP = "Let wheelyard pull (`pull = true`), name a base image (`build.base`), or use --engine host."


@functools.cache
def host_mirror() -> str | None:
    """Return `WHEELYARD_DEBIAN_MIRROR`, or else the mirror of a host that is Debian itself."""
    if chosen := os.environ.get("WHEELYARD_DEBIAN_MIRROR"):
        return chosen
    release = Path("/etc/os-release")
    if not release.is_file():
        return None
    facts = dict(re.findall(r'^(\w+)="?([^"\n]*)', release.read_text(), re.M))
    if facts.get("ID") != "debian":
        return None
    sources = process.ask(
        "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"
    )
    # Other vendors' sources also end in /debian, but deeper in their sites.
    found = re.search(rf"^(https?://[^/\s]+/debian)/? {facts.get('VERSION_CODENAME')}$", sources, re.M)
    return found[1] if found else None


@functools.cache
def host_proxies() -> dict[str, str]:
    """Return the proxies in apt's own settings, as variables."""
    found = re.findall(
        r'^Acquire::(https?)::Proxy "(\w+://[^"]+)";', process.ask("apt-config", "dump"), re.M | re.I
    )
    return {f"{scheme.lower()}_proxy": url for scheme, url in found}


def _run(argv: Sequence[str | Path], folder: Path, log: StepLog) -> bool:
    """Run a command into the log, and return whether it succeeded."""
    env = {**host_proxies(), **os.environ, "LC_ALL": "C", "TMPDIR": str(folder)}
    log.command(argv)
    finished = subprocess.run(
        argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    log.write(finished.stdout)
    if b"No space left" in finished.stdout:
        raise disk_full(f" ({folder})")
    return finished.returncode == 0


def _could_not(doing: str) -> UnusableEnvironment:
    return UnusableEnvironment(
        f"could not {doing}", "Check the network and http_proxy, or name a mirror in WHEELYARD_DEBIAN_MIRROR."
    )


def unpack_host_packages(names: Sequence[str], folder: Path, log: StepLog) -> None:
    """Download packages through the host's apt sources, and unpack them into a new `folder`."""
    if missing := [tool for tool in ("apt-get", "dpkg-deb", "perl") if not shutil.which(tool)]:
        raise UnusableEnvironment(f"fetching Debian's packages needs {', '.join(missing)}", _NO_BOOTSTRAP)
    state = folder.with_name(f".{folder.name}.partial")
    remove_tree(state)
    for name in ("lists/partial", "archives/partial", "root"):
        (state / name).mkdir(parents=True)
    # A file, because `-o` cannot clear the host's hooks, which would write outside this folder.
    (state / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n#clear Acquire::IndexTargets::deb::DEP-11;\n"
        'Acquire::Languages "none";\nDebug::NoLocking "true";\nAPT::Sandbox::User "root";\n'
    )
    apt = ["apt-get", "-q", "-c", "apt.conf", f"-oDir::State::lists={state}/lists", f"-oDir::Cache={state}"]
    try:
        # One unreachable source of some other vendor must not matter; the download says what does.
        _run([*apt, "update"], state, log)
        if not _run([*apt, "download", *names], state, log):
            raise _could_not(f"download {', '.join(names)}")
        for package in sorted(state.glob("*.deb")):
            if not _run(["dpkg-deb", "--extract", package, "root"], state, log):
                raise _could_not(f"unpack {package.name}")
        remove_tree(folder)
        (state / "root").rename(folder)
    finally:
        remove_tree(state)


def _default_mirror(mmdebstrap: Path) -> str | None:
    found = re.search(r"my \$mirror\s*=\s*'([^']+/debian)'", mmdebstrap.read_text(errors="replace"))
    return found[1] if found else None


def unpack_base_system(platform: Platform, tool: Path, folder: Path, log: StepLog) -> None:
    """Fetch, verify and unpack the essential packages into `folder`, leaving their .deb files there too.

    None of their scripts is run here, which is why this needs no privilege. `tool` keeps mmdebstrap.
    """
    program = tool / "usr/bin/mmdebstrap"
    if not program.is_file():
        tool.parent.mkdir(parents=True, exist_ok=True)
        unpack_host_packages(("mmdebstrap", "debian-archive-keyring"), tool, log)
    # Naming the mirror leaves out the security suite, whose index expires on a mirror that lags.
    mirror = host_mirror() or _default_mirror(program)
    argv: list[str | Path] = ["perl", program, "--mode=chrootless", "--variant=extract"]
    argv += ["--include=?essential", "--include=apt,mawk", "--skip=essential/unlink,cleanup,check/chrootless"]
    argv += [f"--architectures={platform.architecture}"]
    argv += [f"--keyring={tool}/usr/share/keyrings/debian-archive-keyring.gpg", SUITE, folder]
    if mirror:
        argv.append(mirror)
    if not _run(argv, folder.parent, log):
        remove_tree(tool)  # its keyring may have grown too old
        raise _could_not(f"bootstrap Debian {SUITE}")
