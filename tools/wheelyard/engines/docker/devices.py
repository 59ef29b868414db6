"""The part of a container's host config that passes GPUs to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from docker.types import DeviceRequest

from wheelyard.gpu.archs import Vendor
from wheelyard.gpu.devices import AMD_DEVICE_PATHS, Gpu, amd_device_groups


def _nvidia(uuids: Sequence[str] | None, *, by_cdi: bool) -> dict[str, Any]:
    """Return the host config that requests these NVIDIA GPUs.

    None stands for all. With no driver named, an engine takes any that offers a `gpu`, even AMD's.
    """
    if by_cdi:
        request = DeviceRequest(
            driver="cdi", device_ids=[f"nvidia.com/gpu={name}" for name in uuids or ["all"]]
        )
    elif uuids:
        request = DeviceRequest(driver="nvidia", device_ids=list(uuids), capabilities=[["gpu"]])
    else:
        request = DeviceRequest(driver="nvidia", count=-1, capabilities=[["gpu"]])
    return {"device_requests": [request]}


def chosen_devices(gpus: Sequence[Gpu], *, by_cdi: bool) -> dict[str, Any]:
    """Return the host config that passes these GPUs of this machine to a container."""
    if not gpus:
        return {}
    if gpus[0].vendor == "cuda":
        return _nvidia([gpu.uuid for gpu in gpus], by_cdi=by_cdi)
    return {"devices": list(AMD_DEVICE_PATHS), "group_add": amd_device_groups()}


def all_devices(vendor: Vendor, *, by_cdi: bool) -> dict[str, Any]:
    """Return the host config that requests all of a remote engine's GPUs, which cannot be listed."""
    if vendor == "cuda":
        return _nvidia(None, by_cdi=by_cdi)
    return {"devices": list(AMD_DEVICE_PATHS)}
