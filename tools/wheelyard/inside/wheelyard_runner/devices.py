"""Shares the GPUs that a job was granted among its workers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

VISIBLE_VARIABLES = {"cuda": "CUDA_VISIBLE_DEVICES", "rocm": "ROCR_VISIBLE_DEVICES"}


def worker_environments(
    vendor: str | None, devices: Sequence[str], workers: int, per_device: int
) -> list[dict[str, str]]:
    """The variables of each worker that may run, which can be fewer than `workers`."""
    if not (vendor and devices):
        return [{} for _ in range(workers)]
    count = min(workers, len(devices) * per_device)
    environments = []
    for device in itertools.islice(itertools.cycle(devices), count):
        environment = {VISIBLE_VARIABLES[vendor]: device}
        if vendor == "rocm":
            # HIP counts among the devices that ROCr leaves visible, and reads CUDA's variable too.
            environment |= {"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"}
        environments.append(environment)
    return environments
