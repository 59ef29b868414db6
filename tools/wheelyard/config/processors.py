"""The processor baselines that a wheel can promise, and the qemu model that stands for each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

BaselineName = Literal["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "armv8.0", "armv8.2"]


@dataclass(frozen=True)
class Baseline:
    name: str
    machine: str
    model: str | None  # none if qemu cannot emulate it
    is_raised: bool = False  # above the default of its machine


_BASELINES = (
    Baseline("x86-64-v2", "x86_64", "Nehalem"),
    Baseline("x86-64", "x86_64", "qemu64"),
    Baseline("x86-64-v3", "x86_64", "Haswell", is_raised=True),
    Baseline("x86-64-v4", "x86_64", None, is_raised=True),
    Baseline("armv8.0", "aarch64", "cortex-a53"),
    Baseline("armv8.2", "aarch64", "neoverse-n1", is_raised=True),
)


def baseline_of(setting: BaselineName, machine: str) -> Baseline:
    """Return the baseline that the setting names, or the machine's default if it names another machine's."""
    own = [baseline for baseline in _BASELINES if baseline.machine == machine]
    return next((baseline for baseline in own if baseline.name == setting), own[0])
