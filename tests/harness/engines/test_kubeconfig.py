"""Which cluster is used, inside a pod and outside one. No request is sent."""

import json
import os

import pytest

from wheelyard.base.errors import UnusableEnvironment
from wheelyard.config.remote import Kubernetes
from wheelyard.engines.kubernetes import cluster


@pytest.fixture(autouse=True)
def _inside_a_pod(tmp_path, monkeypatch):
    (tmp_path / "namespace").write_text("of-the-pod")
    monkeypatch.setattr(cluster, "_OWN_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setattr(cluster.config, "load_incluster_config", lambda configuration: None)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)


def kubeconfig(path, name, port):
    document = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"of-{name}"}}],
        "users": [{"name": name, "user": {"token": "t"}}],
    }
    path.write_text(json.dumps(document))
    return str(path)


@pytest.mark.parametrize(("context", "name", "port"), [(None, "a", 1), ("a", "a", 1), ("b", "b", 2)])
def test_every_path_in_kubeconfig_counts(tmp_path, monkeypatch, context, name, port):
    paths = [
        str(tmp_path / "absent"),
        "",
        kubeconfig(tmp_path / "a", "a", 1),
        kubeconfig(tmp_path / "b", "b", 2),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))
    configuration, namespace = cluster._load(Kubernetes(context=context))
    assert (configuration.host, namespace) == (f"http://127.0.0.1:{port}", f"of-{name}")


def test_the_pods_own_cluster_is_used_only_if_no_other_is_named():
    assert cluster._load(Kubernetes())[1] == "of-the-pod"
    with pytest.raises(UnusableEnvironment, match="kubeconfig"):
        cluster._load(Kubernetes(context="elsewhere"))
