"""Real servers on loopback for the release tests, and the means to kill a publish at a chosen write."""

import base64
import contextlib
import functools
import hashlib
import http.server
import json
import os
import select
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from pathlib import Path

import filelock
import requests

from wheelyard.base.logs import Redactor, StepLog
from wheelyard.base.places import cache_folder
from wheelyard.base.platforms import host_platform
from wheelyard.toolchains import conda, debian


@functools.cache
def conda_program(name, *specs):
    return conda.ensure_prefix(conda.solve(specs or (name,), host_platform())) / "bin" / name


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(command, ready, log, **variables):
    """A server process, from when `ready` answers until the block ends."""
    with open(log, "wb") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 120
        while True:
            assert process.poll() is None and time.monotonic() < deadline, Path(log).read_text()
            with contextlib.suppress(requests.ConnectionError):
                if requests.get(ready, timeout=60).status_code < 500:
                    break
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


class _QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def static_site(folder):
    handler = functools.partial(_QuietFiles, directory=folder)
    return serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))


def pip_install_into(folder, *words):
    """With pip alone, and none of this machine's settings for it."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    options = ["--isolated", "--disable-pip-version-check", "install", "-q", "--no-cache-dir", "--no-compile"]
    command = [sys.executable, "-m", "pip", *options, "--target", folder, *words]
    subprocess.run(command, check=True, env=clean | {"PIP_CONFIG_FILE": os.devnull})


def pip_install(folder, *words):
    """Install `tiny`, and return what it says it is."""
    pip_install_into(folder, *words)
    return (Path(folder) / "tiny" / "__init__.py").read_text().split("'")[1]


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client, doomed = self.server, self.request, False
        with (
            socket.create_connection(("127.0.0.1", proxy.upstream)) as upstream,
            contextlib.suppress(OSError),
        ):
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, upstream], [], [])[0][0]
                data = source.recv(1 << 20)
                if not data:
                    return None
                if source is client and data.startswith((b"PUT /", b"POST /", b"PATCH /", b"DELETE /")):
                    proxy.writes += 1
                    if proxy.writes * 2 - 1 == proxy.moment:
                        upstream.sendall(data[:-1] if not data.endswith(b"\r\n\r\n") else data)
                        return proxy.kill()
                    doomed = proxy.writes * 2 == proxy.moment
                if source is upstream and doomed and not data.startswith(b"HTTP/1.1 100"):
                    return proxy.kill()
                (upstream if source is client else client).sendall(data)


class Tripwire(socketserver.ThreadingTCPServer):
    """A proxy that counts writing requests, and can kill a command at one of them.

    At moment 2n-1 the nth write is cut short. At moment 2n the server completes it, but its reply is lost.
    """

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.writes, self.moment, self.victim = upstream, 0, 0, None

    def kill(self):
        os.kill(self.victim, signal.SIGKILL)


class Launcher:
    """Runs `wheelyard release` in processes of their own, so that they can really be killed."""

    def __init__(self):
        script = Path(__file__).with_name("release_forker.py")
        self._forker = subprocess.Popen(
            [sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )

    def close(self):
        self._forker.communicate()

    def is_killed(self, words, moment, tripwire=None, under=None):
        """Kill at the tripwire's moment, or at that file operation below `under`. A survivor must succeed."""
        job = {"words": ["release", *map(str, words)], "moment": moment, "under": under and str(under)}
        print(json.dumps(job | {"cwd": os.getcwd(), "environ": dict(os.environ)}), file=self._forker.stdin)
        victim = int(self._forker.stdout.readline())
        if tripwire:
            tripwire.victim, tripwire.writes, tripwire.moment = victim, 0, moment
        print("go", file=self._forker.stdin)
        status = int(self._forker.stdout.readline())
        if tripwire:
            tripwire.moment = 0
        assert status in (0, -signal.SIGKILL)
        return status != 0


@contextlib.contextmanager
def pypiserver(home, password, *options):
    """It keeps its files in `packages`, and knows the user `tester`. Yields its port."""
    port = free_port()
    (home / "packages").mkdir(parents=True)
    digest = base64.b64encode(hashlib.sha1(password.encode()).digest()).decode()
    (home / "passwords").write_text(f"tester:{{SHA}}{digest}\n")
    command = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "-p", port, "--disable-fallback"]
    command += ["--backend", "simple-dir", *options, "-P", home / "passwords", home / "packages"]
    with running(command, f"http://127.0.0.1:{port}/health", home / "log"):
        yield port


@contextlib.contextmanager
def minio(home, secret):
    """An S3 server that knows the key `tester`. Yields its port."""
    port = free_port()
    home.mkdir(exist_ok=True)
    command = [conda_program("minio", "minio-server"), "server", "--address", f"127.0.0.1:{port}"]
    command += ["--certs-dir", home / "certs", home / "data"]
    settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": secret, "MINIO_CI_CD": "1"}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    with running(command, f"http://127.0.0.1:{port}/minio/health/cluster", home / "log", **settings):
        yield port


@functools.cache
def _registry_program():
    folder = cache_folder() / "prefixes" / "docker-registry"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with contextlib.closing(StepLog(folder.with_suffix(".log"), Redactor({}))) as log:
                debian.unpack_host_packages(["docker-registry"], folder, log)
    return folder / "usr/bin/docker-registry"


@contextlib.contextmanager
def docker_registry(home, auth=None):
    """Debian's registry. Yields its port."""
    port = free_port()
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(home / "data")}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    (home / "config.yml").write_text(json.dumps(settings | ({"auth": auth} if auth else {})))
    command = [_registry_program(), "serve", home / "config.yml"]
    with running(command, f"http://127.0.0.1:{port}/v2/", home / "log"):
        yield port
