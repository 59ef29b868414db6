import contextlib
import functools
import os

import pytest
from hypothesis import settings

# Property tests try the same examples in every run, and never fail for being slow on a busy machine.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")

# felloe's suites run against its installed wheel, in the main job; the projects are subjects, not tests.
collect_ignore = ["runtime", "native", "projects", "samples"]


@pytest.fixture(scope="session", autouse=True)
def _outside_influences():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("GITHUB_") or name == "WHEELYARD":
                patch.delenv(name)
        patch.setenv("WHEELYARD_PULL", "0")
        yield


@pytest.fixture(scope="session")
def docker_client():
    import docker

    try:
        client = docker.from_env(timeout=600)
        client.ping()
    except Exception as error:
        if os.environ.get("REQUIRE_DOCKER"):
            pytest.fail(f"REQUIRE_DOCKER is set and no container engine answers: {error}")
        pytest.skip("needs a container engine, and none answers")
    yield client
    client.close()


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One cache for the session, so that toolchains and environments are fetched once."""
    from wheelyard.base.files import remove_tree

    folder = tmp_path_factory.mktemp("cache")
    yield folder
    remove_tree(folder)


@pytest.fixture(scope="session")
def remote_machine(docker_client, tmp_path_factory):
    """Gives "ssh", "docker", "podman" or "kubernetes", which is started once, when it is first wanted."""
    import remote_machines

    @functools.cache
    def start(kind):
        folder = tmp_path_factory.mktemp(kind)
        if kind == "ssh":
            return remote_machines.SshBox(docker_client, folder, stack, tmpfs={"/home": "exec,size=500m"})
        if kind == "kubernetes":
            return remote_machines.Cluster(docker_client, folder, stack)
        return remote_machines.EngineBox(docker_client, folder, stack, kind)

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def demo(tmp_path, monkeypatch):
    """A pure-Python project on the fake engine."""
    from fake_engine import FakeProject

    return FakeProject(tmp_path, monkeypatch)
