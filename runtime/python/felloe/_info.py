"""What this build is, and what it can run on."""

from pathlib import Path
from typing import TypedDict

from felloe import _core


class BuildInfo(TypedDict):
    version: str
    backend: str
    gpu_architectures: list[str]
    gpu_compiler: str
    compiler: str
    blas: bool
    filesystem: bool
    cpu_instruction_set: str


class Device(str):
    """A device's full name, which any `device=` accepts, with its type and memory."""

    type: str
    memory_bytes: int

    @property
    def name(self) -> str:
        return str(self)


def build_info() -> BuildInfo:
    """How this build was configured. The backend is "cpu", "cuda" or "hip"."""
    fields = dict(line.split("=", 1) for line in _core.build_text().splitlines())
    return BuildInfo(
        version=fields["version"],
        backend=fields["backend"],
        gpu_architectures=fields["gpu_architectures"].replace(",", " ").split(),
        gpu_compiler=fields["gpu_compiler"],
        compiler=fields["compiler"],
        blas=fields["blas"] == "1",
        filesystem=fields["filesystem"] == "1",
        cpu_instruction_set=fields["cpu_instruction_set"],
    )


def devices() -> list[Device]:
    """The devices of the current context: its CPUs, any GPUs, and then those of its workers."""
    found = []
    for name, kind, memory_bytes in _core.list_devices()[0]:
        device = Device(name)
        device.type, device.memory_bytes = kind, memory_bytes
        found.append(device)
    return found


def no_gpu_reason() -> str | None:
    """Why there is no GPU, or None if there is one."""
    return _core.list_devices()[1] or None


def get_include() -> str:
    """The folder of felloe.h."""
    return str(Path(_core.__file__).parent / "include")


def get_library_dir() -> str:
    """The folder of libfelloe.so."""
    return str(Path(_core.__file__).parent / "lib")
