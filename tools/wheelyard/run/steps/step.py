"""What a step is: typed inputs, a key that follows from them, and a function that makes a typed result.

`produce` is given nothing but the inputs and a sandbox, and every field of the inputs is in the key unless it
is declared `unkeyed`. So a step cannot come to depend on something that its key leaves out by accident.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Protocol, TypeVar

import msgspec

from wheelyard.base.errors import WheelyardError
from wheelyard.base.places import code_digest
from wheelyard.config.downloads import Component
from wheelyard.engines.protocol import Image
from wheelyard.engines.volumes import Volume
from wheelyard.gpu.archs import Vendor
from wheelyard.gpu.devices import Gpu
from wheelyard.run.steps.files import File, Folder

if TYPE_CHECKING:
    from wheelyard.run.steps.downloads import Downloaded
    from wheelyard.run.steps.environment import Environment
    from wheelyard.run.steps.sandbox import StepSandbox

Inputs = TypeVar("Inputs")
Result = TypeVar("Result")

# The code that every step runs through. A test holds that nothing which a step imports is left out.
_SHARED_CODE = (
    "audit/model.py",
    "audit/waiving.py",
    "base",
    "config",
    "engines",
    "gpu",
    "inside/wheelyard_agent",
    "inside/wheelyard_runner/devices.py",
    "inside/wheelyard_steps",
    "project",
    "run",
    "toolchains",
)


def unkeyed(default: Any = dataclasses.MISSING) -> Any:
    """Declares a field that changes how a result is made, such as how fast, and never the result."""
    return dataclasses.field(default=default, compare=False)


class Download(Protocol):
    """The inputs of a step that fetches something for another."""

    @property
    def step(self) -> Step[Any, Downloaded]: ...

    @property
    def components(self) -> tuple[Component, ...]: ...


@dataclass(frozen=True)
class CompiledObjects:
    """The cache that a step compiles into, and what tells this project's share of it from another's."""

    cache: Volume
    subject: tuple[object, ...]
    journal: str  # a directory in the cache, where the step logs which entries it uses


@dataclass(frozen=True, kw_only=True)
class SandboxInputs:
    """The inputs of every step that runs a program. The executor sets its sandbox up from these."""

    image: Image
    environment: Environment | None = None  # installed as `env` in the working folder
    tools: Environment | None = None  # the same for this machine, where that one is for another
    # Each is fetched into the folder of that name.
    downloads: Mapping[str, Download] = dataclasses.field(default_factory=dict)
    network: bool = False
    # With a network, it also gets this machine's logins, which an installer needs for a private index.
    gets_credentials: ClassVar[bool] = True
    machine: str = ""  # an engine's, for a step whose result depends on where it runs
    gpus: tuple[Gpu, ...] = ()  # of this machine
    vendor: Vendor | None = unkeyed(None)  # whose GPUs it wants of another; the image tells already
    secrets: tuple[str, ...] = ()  # the names of host variables; a key holds only which ones are empty
    volumes: tuple[Volume, ...] = unkeyed(())
    shares_sandbox: bool = unkeyed(True)  # false if it may change the system, and needs a sandbox of its own
    jobs: int = unkeyed(1)  # how many it could use. With 0 it is quick, and waits for none
    timeout: float | None = unkeyed(None)


def _keyed_fields(value: Any) -> dict[str, Any]:
    fields = (field for field in dataclasses.fields(value) if field.compare)
    return {field.name.replace("_", " "): _plain(getattr(value, field.name)) for field in fields}


def _plain(value: Any) -> Any:
    """A value as it stands in a key. One of an unknown kind, such as a path on this machine, is refused."""
    if hasattr(value, "fingerprint"):
        return value.fingerprint
    if dataclasses.is_dataclass(value):
        return _keyed_fields(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"a {type(value).__name__} cannot be part of a key")


@dataclass(frozen=True, kw_only=True)
class Step(Generic[Inputs, Result]):
    name: str
    produce: Callable[[Inputs, StepSandbox], Result]
    result_type: type[Result]
    code: tuple[str, ...] = ()  # more of wheelyard's files and folders that shape its result
    # Whether its result goes through the shared store: in a draft too, or not at all, as a tree cannot.
    travels: Literal["always", "for proofs", "never"] = "never"
    # These go through the shared store too, and serve when the result itself is a miss.
    compiled_objects: Callable[[Inputs], CompiledObjects | None] = lambda inputs: None
    # What goes to the output folder.
    outputs: Callable[[Result], Iterable[File | Folder]] = lambda result: ()
    # A result can be bad news, such as an audit's findings. It is then reported, and never stored.
    failure: Callable[[Result], WheelyardError | None] = lambda result: None
    is_reusable: Callable[[Inputs, Result], bool] = lambda inputs, result: True
    # Why a stored result will not do although the key is the same, if it will not.
    why_outdated: Callable[[Inputs, Result], str | None] = lambda inputs, result: None

    @property
    def all_code(self) -> tuple[str, ...]:
        return (*_SHARED_CODE, *self.code)

    def key(self, inputs: Inputs) -> dict[str, Any]:
        """All that decides the result, as plain data. It needs no image and no installed environment."""
        return {**_keyed_fields(inputs), "wheelyard": code_digest(*self.all_code)}
