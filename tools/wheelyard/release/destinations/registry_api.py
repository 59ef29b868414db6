"""The few calls of the OCI distribution API that the engine does not offer: reading a tag without pulling
it, moving a tag in one step, and storing plain files."""

from __future__ import annotations

import ipaddress
import json
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import requests.auth

from wheelyard.base.errors import WheelyardError
from wheelyard.base.files import sha256_blocks
from wheelyard.engines.docker import registries
from wheelyard.release.destinations.base import TIMEOUT_SECONDS, unreachable, without_secrets

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"
_MANIFEST_TYPES = (
    OCI_MANIFEST,
    OCI_INDEX,
    "application/vnd.docker.distribution.manifest.v2+json",
    DOCKER_INDEX,
)


@dataclass(frozen=True)
class Stored:
    """A manifest exactly as the registry holds it; other bytes would have another digest."""

    media_type: str
    content: bytes

    @property
    def fields(self) -> Any:
        return json.loads(self.content)


def blob_digest(content: bytes) -> str:
    return f"sha256:{sha256_blocks([content])}"


def _origin(host: str) -> str:
    if host == registries.DEFAULT_HOST:
        return registries.DEFAULT_ORIGIN
    name = urlsplit(f"//{host}").hostname or ""
    try:
        on_this_machine = ipaddress.ip_address(name).is_loopback
    except ValueError:
        on_this_machine = name == "localhost"
    return f"{'http' if on_this_machine else 'https'}://{host}/"


class _Authorization(requests.auth.AuthBase):
    """A header that is passed as `auth`, since a plain header would lose to ~/.netrc."""

    def __init__(self, token: str) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class RegistryRepository:
    def __init__(self, host: str, path: str) -> None:
        self.name = f"{host}/{path}"
        self._host = host
        self._path = path
        self._base = f"{_origin(host)}v2/{path}/"
        self._auth: requests.auth.AuthBase | None = None

    def _answer(self, challenge: str) -> requests.auth.AuthBase | None:
        login = registries.stored_login(self._host)
        basic = None
        if "password" in login:
            basic = requests.auth.HTTPBasicAuth(login.get("username", ""), login["password"])
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or "realm" not in asked:
            return basic
        query = {"service": asked.get("service", ""), "scope": f"repository:{self._path}:pull,push"}
        if refresh := login.get("identitytoken"):
            grant = {"grant_type": "refresh_token", "refresh_token": refresh, "client_id": "wheelyard"}
            reply = requests.post(asked["realm"], data=query | grant, timeout=TIMEOUT_SECONDS)
        else:
            reply = requests.get(asked["realm"], params=query, auth=basic, timeout=TIMEOUT_SECONDS)
        if not reply.ok:
            return None
        granted = reply.json()
        return _Authorization(granted.get("token") or granted.get("access_token", ""))

    def _send(self, method: str, url: str, body: bytes | Path, **options: Any) -> requests.Response:
        # An upload may be sent on to a storage host, which must not see the registry's credentials.
        auth = self._auth if urlsplit(url).netloc == urlsplit(self._base).netloc else None
        if isinstance(body, bytes):
            return requests.request(method, url, data=body, auth=auth, timeout=TIMEOUT_SECONDS, **options)
        with body.open("rb") as stream:
            return requests.request(method, url, data=stream, auth=auth, timeout=TIMEOUT_SECONDS, **options)

    def _ask(self, method: str, address: str, body: bytes | Path = b"", **options: Any) -> requests.Response:
        url = urljoin(self._base, address)
        try:
            reply = self._send(method, url, body, **options)
            if reply.status_code == 401:
                self._auth = self._answer(reply.headers.get("WWW-Authenticate", ""))
                reply = self._send(method, url, body, **options)
        except requests.RequestException as error:
            raise unreachable(self._host, error) from error
        return reply

    def _call(self, method: str, address: str, body: bytes | Path = b"", **options: Any) -> requests.Response:
        """Call the API. The reply is a success, or the 404 of a read."""
        reply = self._ask(method, address, body, **options)
        if reply.ok or (reply.status_code == 404 and method in ("GET", "HEAD")):
            return reply
        raise self._refusal(reply)

    def _refusal(self, reply: requests.Response) -> WheelyardError:
        denied = reply.status_code in (401, 403)
        return WheelyardError(
            f"{self.name} answered {reply.status_code}: {without_secrets(reply.text or reply.reason)}",
            f"Run `docker login {self._host}` as someone who may push there."
            if denied
            else "Run the same command again; it goes on where it stopped.",
        )

    def check_may_push(self) -> None:
        """Check the credentials by adding nothing to an upload that does not exist.

        A registry checks them first.
        """
        if self._auth is None and not registries.stored_login(self._host):
            return  # it has asked for no login, and there is none to check
        reply = self._ask("PATCH", f"blobs/uploads/{uuid.uuid4()}")
        if reply.status_code in (401, 403):
            raise self._refusal(reply)

    def manifest(self, reference: str) -> Stored | None:
        reply = self._call("GET", f"manifests/{reference}", headers={"Accept": ", ".join(_MANIFEST_TYPES)})
        if not reply.ok:
            return None
        media_type = reply.headers.get("Content-Type", "").partition(";")[0]
        if media_type not in _MANIFEST_TYPES:
            raise WheelyardError(
                f"{self.name}:{reference} is `{media_type}`, not an image", "Check the registry's address."
            )
        return Stored(media_type, reply.content)

    def labels(self, stored: Stored) -> dict[str, str]:
        """Return an image's labels, or an artifact's annotations."""
        fields = stored.fields
        if fields.get("manifests"):
            first = self.manifest(fields["manifests"][0]["digest"])
            return self.labels(first) if first else {}
        labels = dict(fields.get("annotations") or {})
        if (config := fields.get("config")) and (reply := self._call("GET", f"blobs/{config['digest']}")).ok:
            labels |= (reply.json().get("config") or {}).get("Labels") or {}
        return labels

    def put_manifest(self, tag: str, stored: Stored) -> None:
        self._call("PUT", f"manifests/{tag}", stored.content, headers={"Content-Type": stored.media_type})

    def put_blob(self, digest: str, content: bytes | Path) -> None:
        if self._call("HEAD", f"blobs/{digest}").ok:
            return
        location = self._call("POST", "blobs/uploads/").headers.get("Location", "")
        headers = {"Content-Type": "application/octet-stream"}
        self._call("PUT", location, content, params={"digest": digest}, headers=headers)
