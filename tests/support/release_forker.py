"""Loads the libraries once and forks for each command; a new interpreter per kill would take minutes."""

import importlib
import json
import os
import signal
import sys

from wheelyard.cli.main import main
from wheelyard.github import client

_PRELOADED = (
    "s3fs",
    "wheelyard.config.load",
    "wheelyard.release.destinations.github_release",
    "wheelyard.release.destinations.oci_registry",
    "wheelyard.release.destinations.package_index",
    "wheelyard.release.publish",
)


def die_at(moment, under):
    """Counts each making, opening and renaming of a file below `under`, except plain reads."""

    def watch(event, details):
        nonlocal moment
        if event in ("open", "os.mkdir", "os.rename", "os.remove") and str(details[0]).startswith(under):
            if event == "open" and not details[2] & os.O_ACCMODE and not str(details[0]).endswith(".partial"):
                return
            moment -= 1
            if moment == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def perform(job):
    os.dup2(2, 1)
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["environ"])
    if job["under"]:
        die_at(job["moment"], job["under"])
    return main(job["words"])


def serve():
    for name in _PRELOADED:
        importlib.import_module(name)
    client.SECONDS_BETWEEN_WRITES = 0
    for line in sys.stdin:
        gate, opener = os.pipe()
        child = os.fork()
        if child == 0:
            status = 70
            try:
                os.read(gate, 1)  # until the test knows whom to kill
                status = perform(json.loads(line))
            finally:
                os._exit(status)
        print(child, flush=True)
        sys.stdin.readline()
        os.write(opener, b".")
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        os.close(gate)
        os.close(opener)


if __name__ == "__main__":
    serve()
