"""A package index. twine uploads; the index's simple API says what is already there."""

from __future__ import annotations

import argparse
import contextlib
import functools
import html.parser
import io
import logging
import posixpath
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import requests
import twine.exceptions
import twine.package
import twine.repository
import twine.settings
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from wheelyard.base.errors import UnusableEnvironment, UsageError, WheelyardError
from wheelyard.base.files import sha256_blocks
from wheelyard.release.destinations.base import (
    TIMEOUT_SECONDS,
    Phase,
    Shipment,
    Write,
    refuse_other_bytes,
    unreachable,
    without_secrets,
)
from wheelyard.release.manifest import ReleaseFile

_CREDENTIALS = "twine takes them from TWINE_USERNAME and TWINE_PASSWORD, ~/.pypirc, the keyring or a CI job."


class _Anchors(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.addresses: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (address := dict(attrs).get("href")):
            self.addresses.append(address)


def _twine_settings(url: str) -> twine.settings.Settings:
    """Through twine's own parser, which is what reads its variables."""
    parser = argparse.ArgumentParser()
    twine.settings.Settings.register_argparse_arguments(parser)
    arguments = parser.parse_args(["--non-interactive", "--disable-progress-bar"])
    # A workflow passes a secret that is not set as an empty variable, which twine would take as given.
    arguments.username, arguments.password = arguments.username or None, arguments.password or None
    by_address = url.startswith(("http://", "https://"))
    arguments.repository_url = url if by_address else None
    arguments.repository = "pypi" if by_address else url.removeprefix("pypi://").strip("/") or "pypi"
    try:
        return twine.settings.Settings.from_argparse(arguments)
    except twine.exceptions.TwineException as error:
        raise UsageError(f"{url}: {without_secrets(error)}", "Check the address or ~/.pypirc.") from error


def _identity(file: ReleaseFile) -> tuple[str, str | None]:
    """The project that a file belongs to, and its local version."""
    parsed = parse_wheel_filename(file.name) if file.kind == "wheel" else parse_sdist_filename(file.name)
    return parsed[0], parsed[1].local


class _Index:
    def __init__(self, shipment: Shipment) -> None:
        self.name = shipment.destination.url
        self._settings = _twine_settings(self.name)
        upload = str(self._settings.repository_config["repository"])
        public_sites = {
            urlsplit(twine.repository.WAREHOUSE).hostname: twine.repository.WAREHOUSE_WEB,
            urlsplit(twine.repository.WAREHOUSE_WEB).hostname: twine.repository.WAREHOUSE_WEB,
            urlsplit(twine.repository.TEST_WAREHOUSE).hostname: twine.repository.TEST_WAREHOUSE,
        }
        site = public_sites.get(urlsplit(upload).hostname)
        self.is_pypi = site is not None
        beside = (site or upload).rstrip("/").removesuffix("/legacy")
        self._simple = (shipment.destination.simple or f"{beside}/simple").rstrip("/")
        self._projects: dict[str, dict[str, str]] = {}

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        # twine narrates on standard output and through logging.
        logging.getLogger("twine").setLevel(logging.ERROR)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        except (twine.exceptions.NonInteractive, twine.exceptions.TrustedPublishingFailure) as error:
            raise UnusableEnvironment(
                f"no credentials for {self.name}: {without_secrets(error)}", _CREDENTIALS
            ) from error
        except twine.exceptions.TwineException as error:
            raise WheelyardError(f"{self.name}: {without_secrets(error)}") from error
        except requests.RequestException as error:
            raise unreachable(self.name, error) from error

    def _get(self, address: str) -> requests.Response:
        """Credentials go only to the index's own host, and only if it asks."""
        get = functools.partial(
            requests.get,
            address,
            headers={"Accept": "text/html, */*;q=0.1", "Cache-Control": "max-age=0"},
            allow_redirects=False,
            stream=True,
            timeout=TIMEOUT_SECONDS,
            verify=self._settings.cacert or True,
            cert=self._settings.client_cert,
        )
        reply = get()
        if reply.status_code in (401, 403) and urlsplit(address).netloc == urlsplit(self._simple).netloc:
            reply.close()
            reply = get(auth=(self._settings.username or "", self._settings.password or ""))
        return reply

    def _listing(self, project: str) -> dict[str, str]:
        """File name -> address."""
        if project not in self._projects:
            with self._get(f"{self._simple}/{project}/") as reply:
                anchors = _Anchors()
                if reply.status_code == 200:
                    anchors.feed(reply.text)
                # A private index sends installers on to a public one for a project that it lacks.
                elif reply.status_code != 404 and not reply.is_redirect:
                    raise self._refusal(f"to list {project}", reply)
            addresses = (urljoin(reply.url, address) for address in anchors.addresses)
            self._projects[project] = {unquote(posixpath.basename(urlsplit(a).path)): a for a in addresses}
        return self._projects[project]

    def holds(self, file: ReleaseFile) -> bool:
        with self._explained():
            address = self._listing(_identity(file)[0]).get(file.name)
            if address is None:
                return False
            algorithm, _, digest = urlsplit(address).fragment.partition("=")
            if (digest if algorithm == "sha256" else self._download_digest(address)) != file.sha256:
                refuse_other_bytes(file.name, self.name)
        return True

    def _download_digest(self, address: str) -> str:
        reply = self._get(address)
        if reply.is_redirect:
            reply = self._get(urljoin(address, reply.headers["Location"]))
        with reply:
            if reply.status_code != 200:
                raise self._refusal("to send a file that it lists", reply)
            return sha256_blocks(reply.iter_content(1 << 20))

    def check(self, paths: list[Path]) -> None:
        """Find bad metadata and missing credentials before any destination is written to."""
        with self._explained():
            for path in paths:
                twine.package.PackageFile.from_filename(str(path), None)
            self._settings.create_repository().close()

    def upload(self, path: Path) -> None:
        with self._explained():
            # New settings each time: a token from trusted publishing lasts only minutes.
            repository = _twine_settings(self.name).create_repository()
            with contextlib.closing(repository):
                reply = repository.upload(twine.package.PackageFile.from_filename(str(path), None))
        if not 200 <= reply.status_code < 300:
            raise self._refusal(f"to take {path.name}", reply)

    def _refusal(self, action: str, reply: requests.Response) -> WheelyardError:
        cause = f"{self.name} refused {action}: {reply.status_code} {without_secrets(reply.reason)}"
        if reply.status_code in (401, 403):
            return WheelyardError(cause, f"Check the credentials. {_CREDENTIALS}")
        return WheelyardError(
            cause, "If the file is already there, name the index's simple API with --simple, and run again."
        )


def plan(shipment: Shipment) -> list[Write]:
    # Wheels go first: while an index shows only the sdist, installers try to compile it.
    files = [file for kind in ("wheel", "sdist") for file in shipment.files if file.kind == kind]
    index = _Index(shipment)
    if not files:
        raise UsageError(f"no wheel or sdist is selected for {index.name}", "Widen `only`.")
    if index.is_pypi and (local := [file.name for file in files if _identity(file)[1]]):
        raise WheelyardError(
            f"PyPI does not take local versions, such as that of {local[0]}",
            'Build with `naming = "suffix"`, or send PyPI only the other files (--only sdist).',
        )
    paths = [shipment.folder / file.name for file in files if not index.holds(file)]
    if not paths:
        return []
    return [
        Write(Phase.PREPARE, "check the metadata and credentials", functools.partial(index.check, paths)),
        *(Write(Phase.ANNOUNCE, f"upload {p.name}", functools.partial(index.upload, p)) for p in paths),
    ]
