"""Each workflow that `init` writes runs to its end under act, and what it publishes is then used.

The project has a wheels.yml, a ci.yml and a noxfile of its own, pins its own uv, and lies in a subfolder.
"""

import contextlib
import json
import subprocess
import sys
from dataclasses import dataclass

import pytest
import s3fs

from github_releases_server import GitHub
from release_act import Runner
from release_servers import docker_registry, minio, pip_install_into, pypiserver, serving, static_site
from subjects import PYTHON, Subject, git, lay_out

pytestmark = pytest.mark.slow
PASSWORD = "a-password-of-tests"
OWN_FILES = {
    ".github/workflows/wheels.yml": "on: push\njobs: {wheels: {runs-on: mine, steps: [run: make wheels]}}\n",
    ".github/workflows/ci.yml": "on: pull_request\njobs: {tests: {runs-on: mine, steps: [run: nox]}}\n",
    ".gitignore": "*.whl\n",
    "noxfile.py": "import a_plugin_of_ours\n",
    "python/noxfile.py": "import a_plugin_of_ours\n",
    "python/tests/test_more.py": "def test_more():   pass\n",
    "python/notes.txt": "A file for a hidden folder.\n",
    # As a login by OIDC does, it leaves its keys in the job's variables.
    ".github/wheelyard/login/action.yml": f"""
runs:
  using: composite
  steps:
    - run: printf '%s\\n' AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY={PASSWORD} >>"$GITHUB_ENV"
      shell: bash
""",
}
SETTINGS = """
[tool.uv]
required-version = "<0.1"

[tool.wheelyard.build]
artifacts = ["*/.notes/*"]

[tool.wheelyard.release]
requires = ["s3fs"]

[tool.wheelyard.release.destination]
github = {{ url = "github://acme/tiny", index = "s3://site", channels = ["release", "nightly"] }}
index = {{ url = "{index}", channels = ["release", "nightly"] }}
images = {{ url = "oci://{registry}", only = ["*-runtime"] }}
"""
COMPUTE = "import plain; print(plain.answer)"


@dataclass
class Services:
    hub: GitHub
    index: str
    registry: str
    buckets: s3fs.S3FileSystem
    variables: dict


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    hub, home = GitHub(), tmp_path_factory.mktemp("services")
    with (
        serving(hub) as api,
        pypiserver(home / "index", PASSWORD, "-a", "update") as index,
        minio(home / "s3", PASSWORD) as s3,
        docker_registry(home) as registry,
    ):
        endpoint = f"http://127.0.0.1:{s3}"
        buckets = s3fs.S3FileSystem(key="tester", secret=PASSWORD, endpoint_url=endpoint)
        buckets.mkdir("site")
        variables = {"GITHUB_API_URL": api, "AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
        yield Services(hub, f"http://127.0.0.1:{index}", f"127.0.0.1:{registry}/acme", buckets, variables)


@pytest.fixture(scope="module")
def runner(tmp_path_factory, docker_client):
    shared = tmp_path_factory.mktemp("runner")
    subject = Subject(shared / "plain", shared / "cache").copy("plain")
    with contextlib.closing(Runner(docker_client, shared)) as made:
        made.make_image(subject.run("image").target["images"]["toolchain"])
        yield made


@pytest.fixture(scope="module")
def repository(tmp_path_factory, services):
    top = tmp_path_factory.mktemp("repository")
    package = Subject(top / "python", tmp_path_factory.mktemp("cache")).copy("plain")
    package.edit("setup.py", "setup(", 'setup(data_files=[(".notes", ["notes.txt"])], ')
    lay_out(top, OWN_FILES)
    git(top, "init")
    package.run("init", "--yes")
    package.edit(
        "pyproject.toml", "[tool.wheelyard]\n", f'[tool.wheelyard]\nregistry = "{services.registry}"\n'
    )
    release = "[tool.wheelyard.profile.release]\n"
    package.edit("pyproject.toml", release, f"{release}# One Python is enough, in place of: ")
    with (top / "python/pyproject.toml").open("a") as settings:
        settings.write(SETTINGS.format(index=services.index, registry=services.registry))
    git(top, "add", "--all")
    git(top, "commit", "-m", "Add the project")
    commit = git(top, "rev-parse", "HEAD")
    services.hub.commits[commit] = commit
    return top


@pytest.fixture
def act(runner, repository, services):
    def run(event, workflow, *options, **variables):
        login = ("--var", "TWINE_USERNAME=tester", "-s", f"TWINE_PASSWORD={PASSWORD}")
        file = f"wheelyard-{workflow}.yml"
        return runner.run(repository, event, file, *login, *options, **services.variables, **variables)

    return run


def assert_all_succeeded(ran, jobs):
    code, results, _ = ran
    assert (code, list(results.values())) == (0, ["success"] * jobs)


def installed_version(folder, *words):
    pip_install_into(folder, *words)
    assert subprocess.check_output([sys.executable, "-c", COMPUTE], cwd=folder) == b"42\n"
    (info,) = folder.glob("*.dist-info")
    return info.stem.removeprefix("plain-")


def run_pulled(docker_client, name, command):
    image = docker_client.images.pull(name)
    try:
        return docker_client.containers.run(image.id, command, network_mode="none", remove=True)
    finally:
        docker_client.images.remove(name)


def test_a_pull_request_passes_and_its_gate_fails_when_a_shard_is_lost(act, runner):
    assert_all_succeeded(act("pull_request", "ci"), jobs=7)
    (merged,) = runner.shared.glob("artifacts-*/wheels-and-reports")
    report = json.loads((merged / "report.json").read_text())
    assert [target["outcome"] for target in report["targets"]] == ["proven"] and len(report["tests"]) == 2
    assert list(merged.rglob(".notes/notes.txt"))

    code, results, printed = act("pull_request", "ci", STAND_IN_LOSES=f"job-test-{PYTHON}-cpu-2")
    failed = {name.rpartition("/")[2] for name, result in results.items() if result != "success"}
    assert code != 0 and failed == {"Merge", "Gate"}
    assert "2/2" in printed.rpartition("-s merge")[2] and "not every job succeeded: merge" in printed
    assert "Cache restored from key: wheelyard-timings-" in printed


def test_a_nightly_can_be_installed(act, services, tmp_path):
    assert_all_succeeded(act("schedule", "nightly"), jobs=7)
    version = installed_version(
        tmp_path, "-i", f"{services.index}/simple/", "--pre", "plain<=1.0.dev99999999"
    )
    assert version.startswith("1.0.dev20")
    assert any(tag.startswith("nightly-") for tag in services.hub.published())


def test_a_tag_is_released_to_pip_and_docker(act, services, repository, tmp_path, docker_client):
    git(repository, "tag", "v1.0")
    commit = services.hub.commits["tags/v1.0"] = git(repository, "rev-parse", "HEAD")
    (tmp_path / "event.json").write_text(json.dumps({"ref": "refs/tags/v1.0", "after": commit}))
    assert_all_succeeded(act("push", "release", "-e", tmp_path / "event.json"), jobs=7)
    docker_client.images.remove("plain-cpu-runtime:1.0")

    assert services.hub.latest_tag() == "v1.0"
    assert installed_version(tmp_path / "a", "-i", f"{services.index}/simple/", "plain") == "1.0"
    services.buckets.get("site", str(tmp_path / "site"), recursive=True)
    with static_site(tmp_path / "site") as site:
        assert installed_version(tmp_path / "b", "-i", f"{site}/simple/cpu/", "plain") == "1.0"
    image = f"{services.registry}/plain-cpu-runtime:latest"
    assert run_pulled(docker_client, image, ["python", "-c", COMPUTE]) == b"42\n"


def test_what_the_main_branch_stored_needs_no_job_and_still_passes_the_gate(act, runner, tmp_path):
    event = {"ref": "refs/heads/main", "repository": {"default_branch": "main"}}
    (tmp_path / "event.json").write_text(json.dumps(event))
    options = ("push", "ci", "-e", tmp_path / "event.json")
    assert_all_succeeded(act(*options, STAND_IN_CACHES=runner.shared / "main"), jobs=7)
    ran = act(*options, STAND_IN_CACHES=runner.shared / "main")
    assert_all_succeeded(ran, jobs=4)
    assert "build: not needed" in ran[2] and "test: not needed" in ran[2]


def test_the_images_workflow_pushes_a_toolchain_that_compiles(act, services, runner, docker_client):
    assert_all_succeeded(act("schedule", "images"), jobs=2)
    (built,) = json.loads((runner.shared / "plain/wheelyard-out/report.json").read_text())["targets"]
    script = "echo 'int main(void) { return __builtin_puts(\"42\") < 0; }' | $CC -xc - -o /a && /a"
    toolchain = f"{services.registry}/{built['images']['toolchain']}"
    assert run_pulled(docker_client, toolchain, ["sh", "-c", script]) == b"42\n"
