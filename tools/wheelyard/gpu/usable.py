"""Which of the devices that a driver shows can run a given wheel."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from wheelyard.gpu.archs import Vendor
from wheelyard.gpu.compatibility import how_it_runs


class Device(msgspec.Struct, frozen=True):
    id: str  # as the vendor's variable names it, where the driver was asked
    name: str
    arch: str  # a compute capability such as `8.6`, or an AMD processor

    def __str__(self) -> str:
        return f"GPU {self.id} ({self.name})"


class DriverAnswer(msgspec.Struct, frozen=True):
    """The answer of the test runner's `devices` command."""

    vendor: Vendor
    devices: tuple[Device, ...] = ()
    version: int = 0  # the newest CUDA that it runs, such as 12040
    release: str = ""  # of the kernel's module
    silence: str = ""  # why it has no device


@dataclass(frozen=True)
class Usable:
    devices: tuple[Device, ...] = ()
    left_out: tuple[str, ...] = ()  # why there are no more
    driver: str = ""


def _why_not(device: Device, answer: DriverAnswer, archs: Collection[str], toolkit: str | None) -> str | None:
    how = how_it_runs(archs, device.arch)
    if how is None:
        return f"the wheel has no code for {device.arch}"
    if not (toolkit and answer.version):
        return None
    driver = (answer.version // 1000, answer.version % 1000 // 10)
    major, minor = map(int, toolkit.split(".")[:2])
    # Machine code runs on any driver of its major release; PTX must be no newer than the driver's compiler.
    if driver < (major, minor if how == "jit" else 0):
        return f"its driver, for CUDA {driver[0]}.{driver[1]}, is too old for this code of CUDA {toolkit}"
    return None


def _describe_driver(answer: DriverAnswer) -> str:
    words = ["the driver", answer.release]
    if answer.version:
        words.append(f"for CUDA {answer.version // 1000}.{answer.version % 1000 // 10}")
    return " ".join(filter(None, words)) if any(words[1:]) else ""


def choose_usable(answer: DriverAnswer, archs: Collection[str], toolkit: str | None) -> Usable:
    """Choose the devices that can run the wheel.

    `archs` is the wheel's device code, and `toolkit` the release that compiled it.
    """
    if not answer.devices:
        return Usable(left_out=(answer.silence or "the driver has no device",))
    reasons = {device: _why_not(device, answer, archs, toolkit) for device in answer.devices}
    return Usable(
        driver=_describe_driver(answer),
        devices=tuple(device for device, reason in reasons.items() if reason is None),
        left_out=tuple(f"{device} is left out: {reason}" for device, reason in reasons.items() if reason),
    )
