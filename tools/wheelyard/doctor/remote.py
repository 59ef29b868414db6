"""The other machines that the settings name: a box that is reached by ssh, or a cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelyard.base.errors import UnusableEnvironment
from wheelyard.config.model import Settings
from wheelyard.config.remote import SshAddress
from wheelyard.doctor.machine import check_room
from wheelyard.doctor.model import Check
from wheelyard.engines.kubernetes.engine import open_cluster
from wheelyard.engines.ssh import log_in
from wheelyard.gpu.devices import Gpu
from wheelyard.plan.targets import Target


def check_ssh(address: SshAddress, target: Target) -> tuple[list[Check], Sequence[Gpu]]:
    """Check a remote host. Also return its GPUs."""
    subject = str(address)
    try:
        client, survey = log_in(address)
    except UnusableEnvironment as error:
        return [Check(subject, "problem", error.cause, error.remedy)], ()
    client.close()
    runs_as = target.platform if survey.platform == target.platform else target.test_image().platform
    if obstacle := survey.obstacle(runs_as):
        return [Check(subject, "problem", obstacle, "Name another machine.")], ()
    checks = [Check(subject, "ok", f"{survey.name}: {survey.platform}, {survey.libc}, {survey.cpus} CPUs")]
    if survey.free_bytes is not None:
        checks.append(check_room(subject, survey.cache, survey.free_bytes))
    for gpu in survey.gpus:
        driver = f", driver {gpu.driver}" if gpu.driver else ""
        checks.append(Check(subject, "ok", f"GPU {gpu.selector}: {gpu.name} ({gpu.arch}){driver}"))
    if not survey.gpus:
        checks.append(Check(subject, "absent", "no GPU"))
    return checks, survey.gpus


def check_cluster(settings: Settings) -> Iterator[Check]:
    subject = "kubernetes"
    if not settings.registry:
        yield Check(subject, "problem", "its nodes pull images from `registry`, which is not set", "Set it.")
    try:
        cluster = open_cluster(settings.kubernetes)
        denied = cluster.denied()
    except UnusableEnvironment as error:
        yield Check(subject, "problem", error.cause, error.remedy)
        return
    place = f"{cluster.server}, namespace {cluster.namespace}"
    if denied:
        remedy = "Have the Role in the manual's page on other machines bound to you."
        yield Check(subject, "problem", f"{place}: you may not {', '.join(denied)}", remedy)
    else:
        yield Check(subject, "ok", place)
