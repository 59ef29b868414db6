"""Shows that the wheel stands alone: it imports with only what it declares. Logged under the test step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import installer

from wheelyard.audit.model import Finding
from wheelyard.audit.waiving import apply_waivers
from wheelyard.base.errors import BrokenClaim, UnusableEnvironment, WheelyardError
from wheelyard.config.waivers import Waiver
from wheelyard.engines.diagnosis import TEST_SETTINGS
from wheelyard.engines.protocol import Image
from wheelyard.inside.messages.import_job import Attempt, ImportJob, ImportResult
from wheelyard.results.evidence import ImportFacts
from wheelyard.run.steps import code
from wheelyard.run.steps.files import File
from wheelyard.run.steps.sandbox import StepSandbox
from wheelyard.run.steps.step import SandboxInputs, Step

_REMEDY = (
    "Pack what is missing, or declare it in the project's `dependencies` or in `external`. "
    "If users can do without it, waive `stands-alone` for that path."
)


@dataclass(frozen=True, kw_only=True)
class ImportInputs(SandboxInputs):
    wheel: File
    distribution: str
    packages: tuple[str, ...]
    external_packages: tuple[str, ...]
    sanitizers: tuple[str, ...]
    is_gpu_variant: bool
    driver_folders: tuple[str, ...]  # where the tests' settings may have a GPU driver
    waivers: tuple[Waiver, ...]


def driver_stub(image: Image) -> str | None:
    """Return the path of the stub that lets a library which links NVIDIA's driver load without one."""
    cuda = image.prefixes.get("cuda")
    if cuda is None:
        return None
    return f"{cuda}/targets/{image.locked.recipe.platform.machine}-linux/lib/stubs/libcuda.so"


def _oldest_cuda_driver(image: Image) -> int:
    """Return the oldest driver that the image's CUDA runtime accepts.

    A CUDA runtime starts on any driver of its own major release or a later one.
    """
    cuda = image.locked.prefixes.get("cuda")
    version = cuda.version_of("cuda-version") if cuda else None
    return int(version.partition(".")[0]) * 1000 if version else 0


def put_wheel(wheel: File, sandbox: StepSandbox) -> str:
    """Put the wheel in the sandbox, with the `installer` package, and return its path there."""
    sandbox.put_package(Path(installer.__file__).parent)
    return sandbox.put(f"given/{wheel.name}", wheel)


def _findings(attempt: Attempt) -> Iterator[Finding]:
    if attempt.error:
        rule = "missing-library" if "cannot open shared object" in attempt.error else "stands-alone"
        what = (
            "it does not load" if attempt.kind == "library" else f"the {attempt.kind} {attempt.subject} fails"
        )
        yield Finding(
            rule, attempt.path, f"with only the wheel's requirements, {what}: {attempt.error[:1000]}", _REMEDY
        )
    for name in attempt.borrowed:
        message = f"it loads {name} from beside the test image's Python, where users will not have it"
        yield Finding("missing-library", attempt.path, message, "Link it, so that the repair bundles it.")


def _try_wheel(inputs: ImportInputs, sandbox: StepSandbox) -> ImportFacts:
    sandbox.log.status("importing the wheel")
    job = ImportJob(
        wheel=put_wheel(inputs.wheel, sandbox),
        distribution=inputs.distribution,
        packages=list(inputs.packages),
        external_packages=list(inputs.external_packages),
        sanitizers=list(inputs.sanitizers),
        is_gpu_variant=inputs.is_gpu_variant,
        oldest_cuda_driver=_oldest_cuda_driver(inputs.image),
        driver_folders=list(inputs.driver_folders),
        driver_stub=driver_stub(inputs.image),
    )
    try:
        attempts = sandbox.check(
            sandbox.run("imports.run", job, ImportResult), TEST_SETTINGS, downloads=False
        ).attempts
    except UnusableEnvironment:
        raise
    except WheelyardError as error:
        raise BrokenClaim("stands-alone", error.cause, error.remedy) from error
    kinds = [attempt.kind for attempt in attempts]
    return ImportFacts(
        modules=kinds.count("module"),
        libraries=kinds.count("library"),
        entry_points=kinds.count("entry point"),
        needs_driver=tuple(dict.fromkeys(attempt.path for attempt in attempts if attempt.needs_driver)),
        needs_gil=tuple(dict.fromkeys(attempt.needs_gil for attempt in attempts if attempt.needs_gil)),
        checked=apply_waivers((each for attempt in attempts for each in _findings(attempt)), inputs.waivers),
    )


IMPORTS = Step(
    name="imports",
    remote_cache="for proofs",
    produce=_try_wheel,
    result_type=ImportFacts,
    code=code.IMPORTS,
    failure=lambda facts: facts.checked.as_error(),
    # The key cannot tell whether another machine has been given a driver since.
    is_reusable=lambda inputs, facts: not (inputs.machine and facts.needs_driver),
)
