"""What a step's Job looks like, and what its pod's status means. Pure: both are plain data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from wheelyard.config.remote import Kubernetes
from wheelyard.engines.protocol import SandboxSpec

Manifest = dict[str, Any]
FOLDER = "/wheelyard"
LIFELINE = "/dev/shm/wheelyard-lifeline"
LABEL = "wheelyard/job"
_GPU_RESOURCES = {"cuda": "nvidia.com/gpu", "rocm": "amd.com/gpu"}
_USER = 1000
_KEPT_SECONDS = 60  # after its end, for the harness to read why it ended
_TRANSFER_SECONDS = 3600
# The pod's own process. It ends with the agent, which holds this pipe open, or if no agent comes.
_WAIT_FOR_AGENT = (
    "import os, signal, sys; signal.signal(signal.SIGALRM, lambda *_: sys.exit(1)); "
    "signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)); signal.alarm(120); "
    f"os.mkfifo({LIFELINE!r}); lifeline = open({LIFELINE!r}); signal.alarm(0); lifeline.read()"
)
_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


def job_manifest(name: str, image: str, spec: SandboxSpec, settings: Kubernetes) -> Manifest:
    """Return a Job that meets the `restricted` Pod Security Standard.

    Its secrets come from a Secret of the same name.
    """
    resources = {key: str(amount) for key, amount in settings.resources.items()}
    container: Manifest = {
        "name": "step",
        "image": image,
        "command": [spec.image.python, "-I", "-S", "-c", _WAIT_FOR_AGENT],
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": "work", "mountPath": FOLDER}, {"name": "shm", "mountPath": "/dev/shm"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    if spec.vendor and settings.gpus:
        resources[_GPU_RESOURCES[spec.vendor]] = str(settings.gpus)
        container["env"] = [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}]
    if spec.secrets:
        container["envFrom"] = [{"secretRef": {"name": name}}]
    platform = spec.image.locked.recipe.platform
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "serviceAccountName": settings.service_account,
        "imagePullSecrets": [{"name": settings.pull_secret}] if settings.pull_secret else [],
        "nodeSelector": {
            "kubernetes.io/os": platform.system,
            "kubernetes.io/arch": platform.architecture,
            **settings.node_selector,
        },
        "tolerations": [
            {**msgspec.to_builtins(each), "operator": each.operator or ("Equal" if each.value else "Exists")}
            for each in settings.tolerations
        ],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "work", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}],
    }
    labels = {"app.kubernetes.io/managed-by": "wheelyard", LABEL: name}
    deadline = settings.pending_timeout + math.ceil(spec.seconds or 0) + _TRANSFER_SECONDS
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": deadline,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def _owned_by(job: Manifest) -> Manifest:
    """Return metadata by which the cluster removes an object with the Job, even if the harness dies."""
    name = job["metadata"]["name"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
    return {"name": name, "labels": job["metadata"]["labels"], "ownerReferences": [owner]}


def secret_manifest(job: Manifest, secrets: Mapping[str, str]) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": _owned_by(job),
        "immutable": True,
        "stringData": dict(secrets),
    }


def offline_policy_manifest(job: Manifest) -> Manifest:
    """Return a NetworkPolicy that allows the Job's pod no traffic. Loopback and `exec` are not affected."""
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": _owned_by(job),
        "spec": {
            "podSelector": {"matchLabels": {LABEL: job["metadata"]["name"]}},
            "policyTypes": ["Ingress", "Egress"],
        },
    }


@dataclass(frozen=True)
class PodState:
    is_running: bool = False
    has_ended: bool = False
    cannot_pull: bool = False
    why: str = ""  # it is not running


def _told(status: Mapping[str, Any]) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message")))).strip()


def pod_state(pod: Manifest) -> PodState:
    status = pod.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    state: Manifest = next((each["state"] for each in status.get("containerStatuses", ())), {})
    disruption = conditions.get("DisruptionTarget", {})
    if status.get("reason") == "Evicted" or disruption.get("status") == "True":
        return PodState(has_ended=True, why=f"was evicted ({_told(status) or _told(disruption)})")
    if state.get("terminated", {}).get("reason") == "OOMKilled":
        return PodState(has_ended=True, why="was killed for want of memory")
    if pod["metadata"].get("deletionTimestamp"):
        return PodState(has_ended=True, why="was deleted")
    if ended := state.get("terminated"):
        return PodState(has_ended=True, why=f"ended with exit code {ended['exitCode']} ({_told(ended)})")
    if status.get("phase") in ("Failed", "Succeeded"):
        return PodState(has_ended=True, why=f"ended ({_told(status)})")
    if "running" in state:
        return PodState(is_running=True)
    waiting = state.get("waiting", {})
    if waiting.get("reason") in _CANNOT_PULL:
        return PodState(cannot_pull=True, why=f"cannot pull its image ({_told(waiting)})")
    told = _told(waiting) or _told(conditions.get("PodScheduled", {}))
    return PodState(why=f"is pending ({told})" if told else "is pending")
