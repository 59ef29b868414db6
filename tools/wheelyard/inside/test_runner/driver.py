"""Asks the vendors' drivers, through their documented C calls, from inside the test environment.

A driver reads its variables once, when it starts, so each question is put in a process of its own.
"""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from .devices import VISIBLE_VARIABLES, shown_to_hip

_LIBRARIES = {"cuda": "libcuda.so.1", "rocm": "libhsa-runtime64.so.1"}
_KERNEL_MODULES = {"cuda": "nvidia", "rocm": "amdgpu"}
_SUCCESS = 0
_CU_CAPABILITY_MAJOR, _CU_CAPABILITY_MINOR = 75, 76
_HSA_AGENT_NAME, _HSA_AGENT_DEVICE, _HSA_DEVICE_GPU, _HSA_SYSTEM_VERSION_MAJOR = 0, 17, 1, 0
_SECONDS = 120
Answer = dict[str, Any]  # `vendor`, `devices`, `version`, and `silence`: why the driver gave no device


def _call(driver: ctypes.CDLL, name: str, *arguments: object) -> bool:
    """Call the driver, and return whether that succeeded. An older driver may not have the call."""
    return hasattr(driver, name) and getattr(driver, name)(*arguments) == _SUCCESS


def _number(driver: ctypes.CDLL, name: str, *arguments: object) -> int:
    """Return the answer of a CUDA call that gives it through its first argument, or 0."""
    answer = ctypes.c_int(0)
    _call(driver, name, ctypes.byref(answer), *arguments)
    return answer.value


def _cuda_devices(driver: ctypes.CDLL) -> list[int]:
    return [_number(driver, "cuDeviceGet", ordinal) for ordinal in range(_number(driver, "cuDeviceGetCount"))]


def _ask_cuda(driver: ctypes.CDLL) -> Answer:
    if code := driver.cuInit(0):
        return {"silence": f"the CUDA driver does not start (error {code})"}
    devices = []
    for device in _cuda_devices(driver):
        name = ctypes.create_string_buffer(256)
        _call(driver, "cuDeviceGetName", name, len(name), device)
        major = _number(driver, "cuDeviceGetAttribute", _CU_CAPABILITY_MAJOR, device)
        minor = _number(driver, "cuDeviceGetAttribute", _CU_CAPABILITY_MINOR, device)
        devices.append({"name": name.value.decode(errors="replace"), "arch": f"{major}.{minor}"})
    return {"version": _number(driver, "cuDriverGetVersion"), "devices": devices}


def _ask_rocm(driver: ctypes.CDLL) -> Answer:
    if code := driver.hsa_init():
        return {"silence": f"the ROCm driver does not start (error {code})"}
    devices = []

    def visit(handle: int, _data: object) -> int:
        agent, kind, name = ctypes.c_uint64(handle), ctypes.c_int(0), ctypes.create_string_buffer(64)
        _call(driver, "hsa_agent_get_info", agent, _HSA_AGENT_DEVICE, ctypes.byref(kind))
        if kind.value == _HSA_DEVICE_GPU and _call(
            driver, "hsa_agent_get_info", agent, _HSA_AGENT_NAME, name
        ):
            devices.append({"name": name.value.decode(), "arch": name.value.decode()})
        return _SUCCESS

    driver.hsa_iterate_agents(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p)(visit), None)
    return {"devices": devices}


def ask(vendor: str) -> None:
    """Print what the driver shows this very process."""
    try:
        driver = ctypes.CDLL(_LIBRARIES[vendor])
    except OSError:
        answer: Answer = {"silence": f"there is no GPU driver ({_LIBRARIES[vendor]})"}
    else:
        answer = _ask_cuda(driver) if vendor == "cuda" else _ask_rocm(driver)
    print(json.dumps(answer))


def _ask_apart(vendor: str, env: dict[str, str]) -> Answer:
    argv = [sys.executable, os.path.dirname(__file__), "driver", vendor]
    try:
        done = subprocess.run(
            argv, env={**os.environ, **env}, capture_output=True, text=True, timeout=_SECONDS
        )
        answer: Answer = json.loads(done.stdout.splitlines()[-1])
    except (subprocess.TimeoutExpired, IndexError, ValueError):
        return {"silence": "the GPU driver crashed or hung when it was asked for its devices"}
    return answer


def _entries(listed: str) -> list[str]:
    return list(dict.fromkeys(entry.strip() for entry in listed.split(",") if entry.strip()))


def _granted(vendor: str) -> Answer:
    variable = VISIBLE_VARIABLES[vendor]
    if variable not in os.environ:
        answer = _ask_apart(vendor, {})
        devices = [{**each, "id": str(index)} for index, each in enumerate(answer.get("devices", ()))]
        return {**answer, "devices": devices}
    # One at a time, since the driver shows a process only one MIG instance, however many it is granted.
    answer, devices = {"silence": f"{variable} names no device"}, []
    for entry in _entries(os.environ[variable]):
        one = _ask_apart(vendor, {variable: entry})
        if not one.get("devices"):  # as for the drivers, an entry that names no device ends the list
            return {**(answer if devices else one), "devices": devices}
        answer = one
        devices.append({**one["devices"][0], "id": entry})
    return {**answer, "devices": devices}


def list_devices(vendor: str) -> None:
    """Print the devices that this environment is granted, each with the id that selects it."""
    answer = _granted(vendor)
    if vendor == "rocm":
        answer["devices"] = shown_to_hip(answer["devices"], os.environ)
    module = Path("/sys/module", _KERNEL_MODULES[vendor], "version")
    release = module.read_text().strip() if module.is_file() else ""
    print(json.dumps({**answer, "vendor": vendor, "release": release}))


def has_opened_device(vendor: str) -> bool:
    """Return whether this process has opened a GPU. Asking neither loads the driver nor starts it."""
    try:
        driver = ctypes.CDLL(_LIBRARIES[vendor], mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    if vendor == "rocm":
        # Every call fails until the process has started the runtime, which opens the devices.
        return _call(
            driver, "hsa_system_get_info", _HSA_SYSTEM_VERSION_MAJOR, ctypes.byref(ctypes.c_uint16())
        )
    # Counting devices makes no context, and running anything on one does.
    context, flags, active = ctypes.c_void_p(), ctypes.c_uint(), ctypes.c_int()
    if _call(driver, "cuCtxGetCurrent", ctypes.byref(context)) and context.value:
        return True
    return any(
        _call(driver, "cuDevicePrimaryCtxGetState", device, ctypes.byref(flags), ctypes.byref(active))
        and active.value
        for device in _cuda_devices(driver)
    )
