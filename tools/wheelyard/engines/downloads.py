"""The host's proxies, certificates and mirrors, carried to the commands that download and to no others."""

from __future__ import annotations

import configparser
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.engines.protocol import Mount
from wheelyard.run.logs import address_redactions

# Under /dev, which is not part of a container's file system, so not even a mount point reaches an image.
_MOUNTS = "/dev/wheelyard"
_PROXIES = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_UV_OPTIONS = re.compile(r"UV_(INDEX_STRATEGY|INSECURE_HOST|HTTP_TIMEOUT|HTTP_RETRIES)")
_UV_CREDENTIALS = re.compile(r"UV_INDEX_\w+_(USERNAME|PASSWORD)")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


@dataclass
class Downloads:
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, Mount] = field(default_factory=dict)  # variable -> the file that it names
    link_folders: list[Mount] = field(default_factory=list)
    link_urls: list[str] = field(default_factory=list)
    no_index: bool = False
    redactions: dict[str, str] = field(default_factory=dict)

    @property
    def mounts(self) -> list[Mount]:
        return list(dict.fromkeys((*self.files.values(), *self.link_folders)))

    def env(self, locate: Callable[[Mount], str]) -> dict[str, str]:
        env = self.variables | {name: locate(mount) for name, mount in self.files.items()}
        if links := [*map(locate, self.link_folders), *self.link_urls]:
            env |= {"UV_FIND_LINKS": ",".join(links), "PIP_FIND_LINKS": " ".join(links)}
        return env

    def hide(self, urls: str, name: str) -> None:
        self.redactions |= address_redactions(urls, name)


def _config_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or _home(environ) / ".config")


def _home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or os.path.expanduser("~"))


def _pip_options(environ: Mapping[str, str]) -> dict[str, str]:
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", _home(environ) / ".pip/pip.conf"]
    files += [_config_home(environ) / "pip/pip.conf", environ.get("PIP_CONFIG_FILE", "")]
    options: dict[str, str] = {}
    for file in files if files[-1] != os.devnull else ():
        parser = configparser.RawConfigParser()
        try:
            parser.read(str(file), encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            continue  # pip cannot use it either
        for section in filter(parser.has_section, ("global", "install")):
            options |= {name.replace("_", "-"): value for name, value in parser.items(section)}
    return options | {n[4:].lower().replace("_", "-"): v for n, v in environ.items() if n.startswith("PIP_")}


def _files(environ: Mapping[str, str], pip: Mapping[str, str]) -> Iterator[tuple[tuple[str, ...], Path]]:
    candidates: dict[tuple[str, ...], list[str | Path | None]] = {
        _CA_VARIABLES: [*map(environ.get, _CA_VARIABLES), pip.get("cert"), *_SYSTEM_BUNDLES],
        ("SSL_CLIENT_CERT", "PIP_CLIENT_CERT"): [environ.get("SSL_CLIENT_CERT"), pip.get("client-cert")],
        ("NETRC",): [environ.get("NETRC"), _home(environ) / ".netrc"],
        ("UV_CONFIG_FILE",): [
            environ.get("UV_CONFIG_FILE"),
            _config_home(environ) / "uv/uv.toml",
            "/etc/uv/uv.toml",
        ],
    }
    for variables, paths in candidates.items():
        if found := next((Path(path) for path in paths if path and os.path.isfile(path)), None):
            yield variables, found.resolve()


def _add_indexes(downloads: Downloads, environ: Mapping[str, str], pip: Mapping[str, str]) -> None:
    """uv installs the packages, and does not read pip's settings by itself."""
    variables = downloads.variables
    for option, variable in (
        ("index-url", "UV_INDEX_URL"),
        ("extra-index-url", "UV_EXTRA_INDEX_URL"),
        ("trusted-host", "UV_INSECURE_HOST"),
    ):
        if value := " ".join(pip.get(option, "").split()):
            variables[f"PIP_{option.upper().replace('-', '_')}"] = value
            variables.setdefault(variable, value)
    variables |= {name: environ[name] for name in _INDEXES if environ.get(name)}
    if "UV_DEFAULT_INDEX" in variables:
        variables.pop("UV_INDEX_URL", None)
    downloads.no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    for link in filter(
        None, [*pip.get("find-links", "").split(), *environ.get("UV_FIND_LINKS", "").split(",")]
    ):
        path = Path(link.removeprefix("file://"))
        if link.startswith(("http://", "https://")):
            downloads.link_urls.append(link)
            downloads.hide(link, "<mirror>")
        elif path.is_dir():
            downloads.link_folders.append(
                Mount(path.resolve(), f"{_MOUNTS}/links{len(downloads.link_folders)}")
            )


def read_downloads(environ: Mapping[str, str] = os.environ) -> Downloads:
    patterns = (_PROXIES, _UV_OPTIONS, _UV_CREDENTIALS)
    downloads = Downloads({n: v for n, v in environ.items() if v and any(p.fullmatch(n) for p in patterns)})
    for name, value in list(downloads.variables.items()):
        if _PROXIES.fullmatch(name):  # apt reads only the lower case, and other tools only the upper
            downloads.variables.setdefault(name.swapcase() if name.isupper() else name.upper(), value)
    pip = _pip_options(environ)
    _add_indexes(downloads, environ, pip)
    for variables, path in _files(environ, pip):
        downloads.files |= dict.fromkeys(variables, Mount(path, f"{_MOUNTS}/{variables[0].lower()}"))

    for name, value in downloads.variables.items():
        if _PROXIES.fullmatch(name) and name.lower() != "no_proxy":
            downloads.hide(value, "<proxy>")
        elif name in _INDEXES or name.endswith("INDEX_URL"):
            downloads.hide(value, "<mirror>")
        elif name.endswith("_PASSWORD"):
            downloads.redactions[value] = "<secret>"
    if uv_config := downloads.files.get("UV_CONFIG_FILE"):
        urls = re.findall(r"https?://[^\s\"']+", uv_config.host.read_text(errors="replace"))
        downloads.hide(" ".join(urls), "<mirror>")
    for name in ("WHEELYARD_CCACHE_REMOTE", "CONDA_CHANNEL_ALIAS"):
        downloads.hide(environ.get(name, ""), "<mirror>")
    return downloads
