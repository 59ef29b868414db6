"""The machine that a kit runs on, as an engine. Its image is the Python that started the kit."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import sys

from wheelyard.base.logs import StepLog
from wheelyard.engines.host import MACHINE_VARIABLES, HostEngine
from wheelyard.engines.network import strip_credentials
from wheelyard.engines.protocol import Engine, Image
from wheelyard.run.steps.step import SandboxInputs
from wheelyard.toolchains.definitions import ImageRecipe


class KitEngine(HostEngine):
    name = "kit"

    def make(self, image: Image, log: StepLog) -> bool:
        return False

    def reserve(self, jobs: int) -> contextlib.AbstractContextManager[int]:
        return contextlib.nullcontext(jobs)


def on_this_machine(image: Image) -> Image:
    """Return the image with this Python, and with this machine's programs, libraries and GPUs."""
    variables = {name: value for name, value in os.environ.items() if re.fullmatch(MACHINE_VARIABLES, name)}
    env = {"PATH": os.defpath, **strip_credentials(variables), "LANG": "C.UTF-8"}
    return dataclasses.replace(image, env=env, own_python=sys.executable)


class KitMachines:
    """Runs every step on the one engine, which has nothing to prepare."""

    def __init__(self, engine: KitEngine) -> None:
        self.main: Engine = engine

    def engine_for(self, inputs: SandboxInputs) -> Engine:
        return self.main

    def is_host(self, inputs: SandboxInputs) -> bool:
        """Return False: the `suite` claim names a kit's machine, and the wheel was imported in a clean image
        before.
        """
        return False

    def prepare_image(self, inputs: SandboxInputs) -> None:
        pass

    def identify(self, recipe: ImageRecipe) -> Image:
        raise AssertionError("a kit carries its environments, so it never needs another image")
