"""Prints what a bug report needs, or the flags that compile a C program against felloe; or runs a worker."""

import argparse
import os
import platform
import shlex
import signal
import sys
import threading
from importlib import metadata
from pathlib import Path

import felloe

# By name, not by prefix, so that a report never carries someone's secret.
_VARIABLES = (
    "FELLOE_NUM_THREADS",
    "FELLOE_CPU_LIMIT",
    "FELLOE_GPU_BLAS",
    "FELLOE_GPU_CACHE",
    "FELLOE_GPU_LIBRARY",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "OPENBLAS_CORETYPE",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
)


def _installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _report() -> str:
    lines = ["Build", f"  wheel: {_installed('felloe')}"]
    for key, value in felloe.build_info().items():
        text = ", ".join(value) if isinstance(value, list) else str(value)
        lines.append(f"  {key}: {text or 'none'}")
    lines.append("Devices")
    lines += [f"  {device} ({device.memory_bytes / 2**30:.1f} GiB)" for device in felloe.devices()]
    if reason := felloe.no_gpu_reason():
        lines.append(f"  no GPU: {reason}")
    lines += [
        "Environment",
        f"  python: {platform.python_implementation()} {platform.python_version()} at {sys.executable}",
        f"  platform: {platform.platform()}",
        f"  threads: {felloe.thread_count()}",
        f"  numpy: {_installed('numpy')}",
    ]
    lines += [f"  {name}={os.environ[name]}" for name in _VARIABLES if name in os.environ]
    return "\n".join(lines)


def _serve(options: argparse.Namespace) -> None:
    from felloe._wire import TOKEN_VARIABLE
    from felloe._worker import Settings, Worker

    token = (
        options.token_file.read_text().strip() if options.token_file else os.environ.get(TOKEN_VARIABLE, "")
    )
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    worker = Worker(
        Settings(
            options.listen,
            token,
            options.tls_certificate,
            options.tls_key,
            options.cpu_devices,
            options.client_timeout,
        )
    )
    print(f"listening on {worker.address}", flush=True)
    # A signal may reach another thread, and is then handled when this one next wakes.
    while not stopping.wait(0.2):
        pass
    worker.stop()


def _add_serve_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--listen",
        default="127.0.0.1:2222",
        metavar="HOST:PORT",
        help="port 0 takes any (default: %(default)s)",
    )
    add(
        "--token-file", type=Path, metavar="FILE", help="holds the token (default: the variable FELLOE_TOKEN)"
    )
    add("--tls-certificate", type=Path, metavar="PEM", help="needed on any address but loopback")
    add("--tls-key", type=Path, metavar="PEM", help="the certificate's private key")
    add("--cpu-devices", type=int, default=1, metavar="N", help="logical CPU devices (default: %(default)s)")
    add(
        "--client-timeout",
        type=float,
        default=60,
        metavar="SECONDS",
        help="free a silent client's tensors after this (default: %(default)s)",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m felloe", description=__doc__)
    parser.add_argument("--cflags", action="store_true", help="print the compiler's flags instead")
    parser.add_argument("--ldflags", action="store_true", help="print the linker's flags instead")
    commands = parser.add_subparsers(dest="command")
    _add_serve_options(commands.add_parser("serve", help="lend this machine's devices to other processes"))
    options = parser.parse_args()
    if options.command == "serve":
        try:
            _serve(options)
        except (felloe.FelloeError, OSError) as error:
            sys.exit(f"felloe serve: {error}")
        return
    flags = [f"-I{felloe.get_include()}"] if options.cflags else []
    if options.ldflags:
        flags += [f"-L{felloe.get_library_dir()}", f"-Wl,-rpath,{felloe.get_library_dir()}", "-lfelloe"]
    print(shlex.join(flags) or _report())


if __name__ == "__main__":
    main()
