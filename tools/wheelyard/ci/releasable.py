"""What `release stage` is sure to refuse, found from the plan alone, before any job has run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from packaging.version import InvalidVersion, Version

from wheelyard.base.errors import UsageError
from wheelyard.config.load import Project
from wheelyard.config.release import DestinationSettings, ReleaseSettings
from wheelyard.config.toml import read_toml
from wheelyard.plan.targets import Target

_RUNNER_WITH_NO_GPU = re.compile(r"ubuntu-(latest|slim|\d+\.\d+)(-arm)?")  # GitHub's standard ones


def _variants(targets: Sequence[Target]) -> str:
    return ", ".join(dict.fromkeys(target.variant for target in targets))


def _stated_version(project: Project, target: Target) -> str | None:
    """Return the version in pyproject.toml. A dynamic one is known only once the package is built."""
    path = project.root / target.settings.package / "pyproject.toml"
    try:
        return Version(read_toml(path)["project"]["version"]).public
    except (FileNotFoundError, KeyError, TypeError, InvalidVersion):
        return None


def _meets_no_gpu(target: Target) -> bool:
    vendor, ci = target.toolchain.vendor, target.settings.ci
    return bool(vendor and _RUNNER_WITH_NO_GPU.fullmatch(ci.gpu_runner.get(vendor, ci.runner)))


def _build_problems(targets: Sequence[Target], settings: ReleaseSettings) -> Iterator[str]:
    untested = [target for target in targets if _meets_no_gpu(target)]
    if untested and not settings.allow_untested_devices:
        yield (
            f"no runner has a GPU for {_variants(untested)}; name one in `ci.gpu-runner`, "
            "or set `release.allow-untested-devices = true`"
        )
    debug = [target for target in targets if target.settings.build.debug or target.settings.build.sanitize]
    if debug and not settings.allow_debug_builds:
        yield (
            f"{_variants(debug)} would be a debug or sanitizer build; leave that profile out, "
            "or set `release.allow-debug-builds = true`"
        )


def _name_problems(project: Project, targets: Sequence[Target]) -> Iterator[str]:
    """Yield the problems of targets whose wheels would have the same file name.

    Wheels for different GPUs cannot be the same file. With no stated version, a build may name each.
    """
    first_with_name: dict[tuple[object, ...], Target] = {}
    for target in targets:
        name = (target.settings.package, target.build_python, target.platform, target.label)
        other = first_with_name.setdefault(name, target)
        if other.archs != target.archs and _stated_version(project, target):
            yield (
                f"the wheels of {other.variant} and {target.variant} would have the same name; "
                'set `naming` to "local" or "suffix"'
            )


def _pypi_problems(targets: Sequence[Target], destinations: Sequence[DestinationSettings]) -> Iterator[str]:
    for destination in destinations:
        if destination.url not in ("pypi", "testpypi"):
            continue
        for target in targets:
            is_sent = not destination.only or {"wheel", target.variant}.intersection(destination.only)
            if is_sent and target.label and target.settings.naming == "local":
                yield 'PyPI takes no local versions; set `naming = "suffix"`, or `only = ["sdist"]` for it'


def _tag_problems(project: Project, target: Target, settings: ReleaseSettings) -> Iterator[str]:
    version = _stated_version(project, target)
    if version and os.environ.get("GITHUB_REF_TYPE") == "tag" and not target.settings.nightly:
        tag, wanted = os.environ.get("GITHUB_REF_NAME"), settings.tag.format(version=version)
        if tag != wanted:
            yield f"the tag is {tag}, but the project has version {version}, whose tag is {wanted}"


def check_releasable(
    project: Project, targets: Sequence[Target], destinations: Sequence[DestinationSettings]
) -> None:
    settings = project.settings(targets[0].profiles).release
    problems = [
        *_build_problems(targets, settings),
        *_name_problems(project, targets),
        *_pypi_problems(targets, destinations),
        *_tag_problems(project, targets[0], settings),
    ]
    if problems:
        lines = "".join(f"\n  - {problem}" for problem in dict.fromkeys(problems))
        raise UsageError(f"`release stage` would refuse these wheels:{lines}", "Nothing was built.")
