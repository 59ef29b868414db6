"""The host engine: the same locked prefixes in folders on this machine, with no container around them."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath

from wheelyard.base.errors import Cancelled, UsageError, offline_error
from wheelyard.base.files import sha256_json
from wheelyard.base.locks import is_installed
from wheelyard.base.logs import StepLog
from wheelyard.engines.local import LocalFolder
from wheelyard.engines.protocol import Capabilities, Command, EngineOptions, Exit, Image, SandboxSpec
from wheelyard.engines.reaper import Reaper, kill_group
from wheelyard.engines.volumes import Volume
from wheelyard.gpu import toolkits
from wheelyard.gpu.archs import Vendor
from wheelyard.gpu.devices import visible_variables
from wheelyard.inside.wheelyard_agent.isolation import offline_launcher
from wheelyard.toolchains import conda
from wheelyard.toolchains.definitions import expand, search_path
from wheelyard.toolchains.lockbook import LockedImage

# Of another machine's variables, those that tests get there: its programs, libraries, GPUs and proxies.
MACHINE_VARIABLES = (
    "PATH|LD_LIBRARY_PATH|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|HSA_[A-Z_]*"
    "|(https?|no|all)_proxy|(HTTPS?|NO|ALL)_PROXY|SSL_CERT_FILE"
)
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_POLL_SECONDS = 0.2


def _local_toolkit_variables(vendor: Vendor) -> dict[str, str]:
    """They name a toolkit that is installed on this machine, and give its version for the cache keys."""
    if vendor == "cuda":
        toolkit, home_variable = toolkits.find_cuda().require(), "CUDA_HOME"
    else:
        toolkit, home_variable = toolkits.find_rocm().require(), "ROCM_PATH"
    compilers = {name: os.environ[name] for name in ("CC", "CXX") if name in os.environ}
    return compilers | {
        home_variable: str(toolkit.root),
        "LD_LIBRARY_PATH": f"{toolkit.root}/lib64:{toolkit.root}/lib",
        "PATH": f"{toolkit.root}/bin:{_SYSTEM_PATH}",
        "TOOLKIT_VERSION": str(toolkit.version),
    }


def image_in_folders(locked: LockedImage, parent: PurePath, machine_variables: Mapping[str, str]) -> Image:
    """An image with no container: each prefix is a folder under `parent`, ahead of the machine's paths."""
    recipe = locked.recipe
    prefixes = {name: str(parent / conda.prefix_path(each).name) for name, each in locked.prefixes.items()}
    own = {name: expand(value, prefixes) for name, value in recipe.env.items()}
    env = {**machine_variables, **own, "LANG": "C.UTF-8"}
    env["PATH"] = search_path(
        [path for name, path in prefixes.items() if name != "guest"],
        own,
        machine_variables.get("PATH", _SYSTEM_PATH),
    )
    if libraries := [
        each["LD_LIBRARY_PATH"] for each in (own, machine_variables) if "LD_LIBRARY_PATH" in each
    ]:
        env["LD_LIBRARY_PATH"] = ":".join(libraries)

    digests = {name: each.digest for name, each in locked.prefixes.items()}
    below_python = {name: digest for name, digest in digests.items() if name not in ("python", "packages")}
    foundation = sha256_json([below_python, machine_variables, recipe.env])[:20]
    tag = f"host-{recipe.kind}:{sha256_json([foundation, digests])[:20]}"
    return Image(tag, locked, base="host", foundation=foundation, prefixes=prefixes, env=env)


class HostEngine:
    name = "host"
    capabilities = Capabilities(container_images=False, local_toolkits=True)
    machine = ""
    shards = 1

    def __init__(self, options: EngineOptions) -> None:
        self._options = options
        self._prefixes = options.programs / "prefixes"
        self._processes = Processes()

    def identify(self, locked: LockedImage, log: StepLog) -> Image:
        toolkit = locked.recipe.local_toolkit
        return image_in_folders(locked, self._prefixes, _local_toolkit_variables(toolkit) if toolkit else {})

    def make(self, image: Image, log: StepLog) -> bool:
        made = False
        for name, environment in image.locked.prefixes.items():
            if is_installed(conda.prefix_path(environment, self._prefixes)):
                continue
            if self._options.offline:
                raise offline_error(f"the toolchain's `{name}`")
            log.status(f"installing {name}")
            conda.ensure_prefix(environment, self._prefixes)
            made = True
        return made

    def push(self, image: Image, registry: str, log: StepLog) -> None:
        raise UsageError("the host engine has no images to push", "Use --engine docker.")

    def reserve(self, jobs: int) -> contextlib.AbstractContextManager[int]:
        return self._options.slots.take(jobs)

    def open(self, spec: SandboxSpec) -> HostSandbox:
        launcher = None if spec.network else self._offline_launcher
        return HostSandbox(spec, self._options.scratch, self._processes, launcher)

    def close(self) -> None:
        self._processes.close()

    @functools.cached_property
    def _offline_launcher(self) -> list[str] | None:
        launcher = offline_launcher()
        if launcher is None:
            self._options.notify(
                "This machine allows no network namespace, so steps are not cut off from the network."
            )
        return launcher


class Processes:
    """One run's process groups, none of which outlives it."""

    def __init__(self) -> None:
        self.closed = False
        self._reaper = Reaper()
        self._groups: set[int] = set()

    @contextlib.contextmanager
    def started(
        self, argv: Sequence[str], folder: str, env: dict[str, str]
    ) -> Iterator[subprocess.Popen[bytes]]:
        if self.closed:
            raise Cancelled
        child = subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        with child:
            self._reaper.watch("group", str(child.pid))
            self._groups.add(child.pid)
            try:
                yield child
            finally:
                kill_group(child.pid)
                self._groups.discard(child.pid)
                self._reaper.forget("group", str(child.pid))
        if self.closed:
            raise Cancelled

    def close(self) -> None:
        self.closed = True
        for group in list(self._groups):
            kill_group(group)
        self._reaper.close()


class HostSandbox(LocalFolder):
    def __init__(
        self, spec: SandboxSpec, scratch: Path, processes: Processes, launcher: Sequence[str] | None
    ) -> None:
        super().__init__(scratch)
        self.folder = str(self._work)
        self.has_network = launcher is None
        self._env = {**spec.image.env, **visible_variables(spec.gpus), **dict(spec.secrets)}
        self._processes = processes
        self._launcher = launcher or ()
        for volume in spec.volumes:
            volume.create()

    def locate(self, volume: Volume) -> str:
        return str(volume.folder)

    def run(self, command: Command, log: StepLog) -> Exit:
        argv, env = [*self._launcher, *command.argv], {**self._env, **command.env}
        with self._processes.started(argv, self.folder, env) as child:
            ended_in_time = self._copy_output(child, log, command.timeout)
        code = child.returncode
        if code < 0:
            code = 128 - code  # as a shell, and so a container, reports a signal
        return Exit(code, timed_out=not ended_in_time)

    def _copy_output(self, child: subprocess.Popen[bytes], log: StepLog, timeout: float | None) -> bool:
        """Until the process ends, even if one that it started keeps the pipe open. False if time runs out."""
        assert child.stdout
        deadline = time.monotonic() + (timeout or math.inf)
        with selectors.DefaultSelector() as selector:
            selector.register(child.stdout, selectors.EVENT_READ)
            while time.monotonic() < deadline and not self._processes.closed:
                has_ended = child.poll() is not None
                if has_ended:
                    kill_group(child.pid)
                is_readable = selector.select(0 if has_ended else _POLL_SECONDS)
                if is_readable and (data := os.read(child.stdout.fileno(), 1 << 20)):
                    log.write(data)
                elif has_ended:
                    return True
                elif is_readable:  # it closed its output, and is most likely about to end
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(_POLL_SECONDS)
        return False

    def interact(self, command: Command) -> int:
        argv, env = [*self._launcher, *command.argv], {**self._env, **command.env}
        previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the shell
        try:
            return subprocess.run(argv, cwd=self.folder, env=env).returncode
        finally:
            signal.signal(signal.SIGINT, previous)
