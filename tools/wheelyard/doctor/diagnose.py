"""Every check, in the order that `wheelyard doctor` shows them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wheelyard.base.errors import UsageError
from wheelyard.base.machine import measure
from wheelyard.base.places import cache_folder
from wheelyard.base.platforms import host_platform
from wheelyard.config.layers import layer_setting
from wheelyard.config.load import Project, load_project
from wheelyard.config.model import Settings
from wheelyard.config.remote import KUBERNETES, SshAddress, parse_test_machine
from wheelyard.doctor import machine
from wheelyard.doctor.model import Check, Diagnosis
from wheelyard.doctor.remote import check_cluster, check_ssh
from wheelyard.doctor.toolkits import check_search
from wheelyard.doctor.variants import check_variant
from wheelyard.gpu import toolkits
from wheelyard.gpu.devices import Gpu, find_gpus
from wheelyard.plan.selection import parse_selection
from wheelyard.plan.targets import select_targets

SETTINGS = "settings"


def diagnose(
    start: Path,
    names: Sequence[str] = (),
    engine: str | None = None,
    environ: Mapping[str, str] = os.environ,
    root: Path = Path("/"),
    test_on: str | None = None,
) -> Diagnosis:
    """Run all of the doctor's checks.

    `names` are those of `--with`. Bad settings are one more check, so that the rest is still reported.
    """
    gpus = [*find_gpus("cuda", environ, root), *find_gpus("rocm", environ, root)]
    found = {"cuda": toolkits.find_cuda(environ, root), "rocm": toolkits.find_rocm(environ, root)}
    settings = Settings()
    try:
        project = load_project(
            start, [layer_setting("--test-on", ("test", "on"), test_on)] if test_on else [], environ=environ
        )
        settings = project.settings(parse_selection(project, list(names)).profiles)
        variants = list(_check_variants(project, names, gpus, found))
    except UsageError as error:
        variants = [Check(SETTINGS, "problem", error.cause, error.remedy)]

    engine_check, engine_info = machine.check_engine(engine or settings.engine)
    checks = [machine.check_platform(host_platform()), engine_check]
    checks.append(machine.check_disk("disk", cache_folder(), written=True))
    if os.path.isdir(images := engine_info.get("DockerRootDir", "")):
        checks.append(machine.check_disk("disk", Path(images), written=False))
    checks.append(machine.check_memory(measure(root)))
    checks += machine.check_gpus(gpus, engine_info, environ, root)
    checks += check_search(found["cuda"], is_toolkit=True)
    shown = () if found["cuda"].found else found["cuda"].searched
    for library in toolkits.CUDA_LIBRARIES:
        search = toolkits.find_cuda_library(library, environ, root)
        checks += check_search(search, is_toolkit=False, searched_before=shown)
        shown = shown if search.found else shown or search.searched
    checks += check_search(found["rocm"], is_toolkit=True)
    if (engine or settings.engine) == KUBERNETES:
        checks += check_cluster(settings)
    checks += variants
    return Diagnosis(ok=all(check.status != "problem" for check in checks), checks=checks)


def _check_variants(
    project: Project, names: Sequence[str], gpus: Sequence[Gpu], found: Mapping[str, toolkits.Search]
) -> Iterator[Check]:
    selected = {target.variant: target for target in select_targets(project, names)}
    selection = parse_selection(project, list(names))
    python = next(iter(selected.values())).python.name
    far_gpus: dict[SshAddress, Sequence[Gpu]] = {}
    clusters = []
    for variant in project.variants:
        if variant in selected:
            target = selected[variant]
            place = parse_test_machine(target.settings.test.on)
            if isinstance(place, SshAddress):
                if place not in far_gpus:
                    checks, far_gpus[place] = check_ssh(place, target)
                    yield from checks
                yield check_variant(target, far_gpus[place], found, listed=True, where=f"on {place}")
            elif place == KUBERNETES:
                if target.settings.kubernetes not in clusters:
                    clusters.append(target.settings.kubernetes)
                    yield from check_cluster(target.settings)
            else:
                yield check_variant(target, gpus, found, listed=True)
        elif not selection.names_targets:
            try:
                target = select_targets(project, [python, variant, *selection.profiles])[0]
            except UsageError:  # the project's `archs` or `exclude` rule this variant out
                continue
            yield check_variant(target, gpus, found, listed=False)
