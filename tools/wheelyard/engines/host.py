"""The host engine: the same locked prefixes in folders on this machine, with no container around them."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import selectors
import shutil
import signal
import subprocess
import time

from wheelyard.engines.options import EngineOptions
from wheelyard.engines.protocol import Cancelled, Command, Exit, Image, Mount, Output
from wheelyard.engines.reaper import Reaper, kill_group
from wheelyard.errors import UsageError
from wheelyard.files import sha256_json
from wheelyard.places import host_platform
from wheelyard.run.logs import StepLog
from wheelyard.toolchains import conda
from wheelyard.toolchains.definitions import ImageRecipe, expand, search_path
from wheelyard.toolchains.lockbook import LockedImage, offline_error

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_POLL_SECONDS = 0.2


def _local_toolkit(vendor: str) -> dict[str, str]:
    """The variables that name a toolkit installed on this machine, and its version for the cache keys."""
    from wheelyard.toolchains import discovery

    search = discovery.find_cuda(os.environ) if vendor == "cuda" else discovery.find_rocm(os.environ)
    toolkit = search.require()
    env = {name: os.environ[name] for name in ("CC", "CXX") if name in os.environ}
    env |= {"CUDA_HOME" if vendor == "cuda" else "ROCM_PATH": str(toolkit.root)}
    env |= {"LD_LIBRARY_PATH": f"{toolkit.root}/lib64:{toolkit.root}/lib", "PATH": f"{toolkit.root}/bin"}
    return env | {"TOOLKIT_VERSION": str(toolkit.version)}


class HostEngine:
    name = "host"

    def __init__(self, options: EngineOptions) -> None:
        self._options = options
        self._reaper = Reaper()
        self._groups: set[int] = set()
        self._closed = False

    def obstacle(self, recipe: ImageRecipe) -> str | None:
        if recipe.platform != host_platform():
            return f"it is for {recipe.platform}, which on this machine needs Docker"
        if recipe.base:
            return f"it needs the image {recipe.base}, and so Docker"
        if packages := [name for layer in recipe.layers for name in layer.system]:
            return f"it needs system packages ({', '.join(packages)}), and so Docker"
        return None

    def prepare(self, image: LockedImage, log: StepLog) -> Image:
        parent = self._options.plain_cache / "prefixes"
        missing = {n: each for n, each in image.prefixes.items() if not conda.is_installed(each, parent)}
        for name, environment in missing.items():
            if self._options.offline:
                raise offline_error(f"the toolchain's `{name}`")
            log.status(f"installing {name}")
            conda.ensure_prefix(environment, parent)
        prefixes = {name: str(conda.prefix_path(each, parent)) for name, each in image.prefixes.items()}
        digests = {name: each.digest for name, each in image.prefixes.items()}
        local = _local_toolkit(image.recipe.local_toolkit) if image.recipe.local_toolkit else {}
        env = local | {name: expand(value, prefixes) for name, value in image.recipe.env.items()}
        env |= {"LANG": "C.UTF-8", "PATH": search_path(list(prefixes.values()), env, _SYSTEM_PATH)}
        below_python = {
            name: digest for name, digest in digests.items() if name not in ("python", "packages")
        }
        foundation = sha256_json([below_python, local, image.recipe.env])[:20]
        tag = f"host-{image.recipe.kind}:{sha256_json([foundation, digests])[:20]}"
        return Image(tag, prefixes, digests, foundation, env, made=bool(missing))

    def push(self, image: Image, registry: str, log: StepLog) -> None:
        raise UsageError("the host engine has no images to push", "Use --engine docker.")

    def locate(self, mount: Mount) -> str:
        return str(mount.host)

    def run(self, command: Command, log: Output) -> Exit:
        if self._closed:
            raise Cancelled
        with (
            subprocess.Popen(
                self._argv(command),
                cwd=command.folder,
                env={**command.image.env, **command.env},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            ) as process,
            self._reaper.watching("group", str(process.pid)),
        ):
            self._groups.add(process.pid)
            try:
                timed_out = self._follow(process, log, command)
            finally:
                kill_group(process.pid)
                self._groups.discard(process.pid)
        if self._closed:
            raise Cancelled
        return Exit(process.returncode if process.returncode >= 0 else 128 - process.returncode, timed_out)

    def _follow(self, process: subprocess.Popen[bytes], log: Output, command: Command) -> bool:
        """Copy output until the process ends, even if a child keeps the pipe open. True if time ran out."""
        assert process.stdout
        deadline = math.inf
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            while time.monotonic() < deadline and not self._closed:
                if command.timeout and (not command.begun or command.begun.is_set()):
                    deadline = min(deadline, time.monotonic() + command.timeout)
                ended = process.poll() is not None
                if ended:
                    kill_group(process.pid)
                ready = selector.select(0 if ended else _POLL_SECONDS)
                if data := os.read(process.stdout.fileno(), 1 << 20) if ready else b"":
                    log.write(data)
                elif ended:
                    return False
                elif ready:  # it closed its output, and is most likely about to end
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
        return True

    def interact(self, command: Command) -> int:
        previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the shell
        try:
            env = {**command.image.env, **command.env}
            return subprocess.run(self._argv(command), cwd=command.folder, env=env).returncode
        finally:
            signal.signal(signal.SIGINT, previous)

    def close(self) -> None:
        self._closed = True
        for group in list(self._groups):
            kill_group(group)
        self._reaper.close()

    def _argv(self, command: Command) -> list[str]:
        return [*([] if command.network else self._without_network), *command.argv]

    @functools.cached_property
    def _without_network(self) -> list[str]:
        if unshare := shutil.which("unshare"):
            for wrapper in ([unshare, "--net"], [unshare, "--net", "--map-current-user"]):
                if subprocess.run([*wrapper, "true"], capture_output=True).returncode == 0:
                    return wrapper
        self._options.notify(
            "This machine allows no network namespace, so builds are not cut off from the network."
        )
        return []
