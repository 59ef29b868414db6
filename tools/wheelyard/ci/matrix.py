"""From the plan's targets to the jobs of a workflow."""

from __future__ import annotations

import datetime
import json
from collections import defaultdict
from collections.abc import Sequence

from wheelyard.base.errors import UsageError
from wheelyard.base.git import find_top, git_names
from wheelyard.ci.releasable import check_releasable
from wheelyard.config.load import Project
from wheelyard.engines.docker.registries import host_of
from wheelyard.github import actions
from wheelyard.plan.targets import Target, select_targets
from wheelyard.release.publish import configured

MAX_JOBS = 256  # of one matrix, on GitHub

# Every value is text, and a switch that is off is empty: that is what `if:` and `${NAME:+…}` both understand.
MatrixEntry = dict[str, str]


def _switch(on: object) -> str:
    return "true" if on else ""


def _selector(targets: Sequence[Target]) -> str:
    return ",".join((*(str(target.id) for target in targets), *targets[0].profiles))


def _frees_disk(target: Target) -> str:
    listed = target.settings.ci.free_disk
    return _switch(target.toolchain.vendor if listed is None else target.variant in listed)


def _build_job(name: str, targets: Sequence[Target]) -> MatrixEntry:
    first = targets[0]
    return {
        "name": name,
        "with": _selector(targets),
        "runner": first.settings.ci.runner,
        "free-disk": _frees_disk(first),
        "ccache": "+".join((name, *first.profiles)) if first.settings.ccache.enabled else "",
    }


def _test_jobs(build: str, target: Target, use_gpu_runners: bool) -> list[MatrixEntry]:
    settings = target.settings
    vendor = target.toolchain.vendor
    gpu_runner = settings.ci.gpu_runner.get(vendor) if vendor and use_gpu_runners else None
    # Only pytest's tests can be divided.
    count = 1 if settings.test.command else settings.ci.shards
    return [
        {
            "name": f"{target.id}-{number}",
            "with": _selector([target]),
            "build": build,
            "shard": f"{number}/{count}",
            "runner": gpu_runner or settings.ci.runner,
            "require-device": _switch(gpu_runner),
            "free-disk": _frees_disk(target),
        }
        for number in range(1, count + 1)
    ]


def is_from_a_fork() -> bool:
    """Whether this workflow runs for a pull request from another repository."""
    request = actions.event().get("pull_request")
    if not request:
        return False
    head, base = (((request.get(end) or {}).get("repo") or {}).get("full_name") for end in ("head", "base"))
    return bool(head != base)


def _host(address: str | None) -> str:
    return host_of(address.removeprefix("oci://")) if address else ""


def _uses_lfs(project: Project) -> bool:
    """A checkout that asks for LFS fails on a runner that lacks it, so only such a project asks."""
    top = find_top(project.root)
    return bool(top and git_names(top, "ls-files", "-z", ":(attr:filter=lfs)"))


def plan_jobs(project: Project, names: Sequence[str], use_gpu_runners: bool = True) -> dict[str, str]:
    """The outputs of a workflow's first job."""
    targets = select_targets(project, names)
    by_wheel: dict[str, list[Target]] = defaultdict(list)
    for target in targets:
        by_wheel[str(target.wheel_id)].append(target)
    builds = [_build_job(name, sharers) for name, sharers in by_wheel.items()]
    tests = []
    for name, sharers in by_wheel.items():
        for target in sharers:
            tests += _test_jobs(name, target, use_gpu_runners)
    if len(tests) > MAX_JOBS:
        raise UsageError(
            f"{len(targets)} targets make {len(tests)} test jobs, and GitHub allows {MAX_JOBS}",
            "Lower `ci.shards`, or select fewer targets.",
        )
    settings = project.settings(targets[0].profiles)
    channel = "nightly" if settings.nightly else "release"
    destinations = configured(project.settings().release, channel, in_workflow=True)
    if destinations and (settings.nightly or "release" in targets[0].profiles):
        check_releasable(project, targets, destinations)
    return {
        "builds": json.dumps(builds),
        "tests": json.dumps(tests),
        "targets": ",".join(str(target.id) for target in targets),
        "with": _selector(targets),
        "date": f"{datetime.datetime.now(datetime.timezone.utc):%Y%m%d}",
        "lfs": _switch(_uses_lfs(project)),
        "registry": _host(settings.registry),
        "publishes": _switch(destinations),
        "publish-registry": _host(next((d.url for d in destinations if d.url.startswith("oci://")), None)),
    }
