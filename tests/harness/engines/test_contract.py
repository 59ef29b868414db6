"""One suite for every engine."""

import contextlib
import hashlib
import json
import os
import socket
import threading

import pytest

from subjects import wait_until
from wheelyard.base.errors import Cancelled, UnusableEnvironment
from wheelyard.base.locks import Slots
from wheelyard.base.logs import Redactor, StepLog
from wheelyard.config.load import load_project
from wheelyard.engines.choice import open_engine
from wheelyard.engines.docker.client import connect
from wheelyard.engines.network import read_network_settings
from wheelyard.engines.protocol import Command, EngineOptions, SandboxSpec
from wheelyard.engines.volumes import Volume
from wheelyard.plan.targets import select_targets
from wheelyard.run.steps.files import Folder
from wheelyard.toolchains.lockbook import LockBook


class Bench:
    def __init__(self, name, folder, cache, stack):
        self.notes = []
        self.folder = folder
        self._stack = stack
        scratch = folder / "wörk space"
        scratch.mkdir()
        options = EngineOptions(
            cache / "locks", cache, scratch, read_network_settings(), Slots(2), self.notes.append, pull=False
        )
        self.engine = stack.enter_context(contextlib.closing(open_engine(name, options)))
        self.log = stack.enter_context(contextlib.closing(StepLog(folder / "log", Redactor({}))))
        (target,) = select_targets(load_project(folder, environ={}), [])
        self.image = self.engine.identify(LockBook(folder, cache).lock(target.build_image), self.log)
        self.engine.make(self.image, self.log)
        self.sandbox = self.open()

    def open(self, **spec):
        return self._stack.enter_context(
            contextlib.closing(self.engine.open(SandboxSpec(self.image, **spec)))
        )

    def run(self, script, sandbox=None, on_output=lambda lines: None, **options):
        with contextlib.closing(StepLog(self.folder / "output", Redactor({}), on_output=on_output)) as log:
            return (sandbox or self.sandbox).run(Command(["sh", "-c", script], **options), log), log.tail()


@pytest.fixture(params=["docker", "host"])
def bench(request, tmp_path, shared_cache, monkeypatch):
    if request.param == "docker":
        request.getfixturevalue("docker_client")
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(shared_cache))
    with contextlib.ExitStack() as stack:
        yield Bench(request.param, tmp_path, shared_cache, stack)


in_containers = pytest.mark.parametrize("bench", ["docker"], indirect=True)


def test_an_image_is_made_once_and_holds_the_locked_toolchain(bench):
    assert not bench.engine.make(bench.image, bench.log)
    _, output = bench.run("$CC -dumpfullversion; python -V; command -v cmake")
    locks = bench.image.locked.prefixes
    expected = [locks["gcc"].version_of("gcc"), "Python", locks["python"].version_of("python")]
    assert output.split() == [*expected, f"{bench.image.prefixes['tools']}/bin/cmake"]


def test_what_is_put_is_there_and_what_is_made_can_be_got(bench):
    (bench.folder / "tree").mkdir()
    (bench.folder / "tree/a").write_text("one ")
    bench.sandbox.put("in/tree", Folder("tree", bench.folder / "tree"))
    bench.sandbox.put("in/b", b"two")
    assert bench.run("pwd; mkdir out; cat in/tree/a in/b > out/both")[1] == f"{bench.sandbox.folder}\n"
    assert bench.sandbox.get("out", bench.folder / "got")
    assert (bench.folder / "got/both").read_text() == "one two"
    assert (bench.folder / "got/both").stat().st_uid == os.getuid()
    assert not bench.sandbox.get("absent", bench.folder / "nothing")


def test_clearing_leaves_an_empty_folder_and_a_volume_as_it_was(bench):
    cache = Volume("cache", bench.folder / "cache", writable=True)
    sandbox = bench.open(volumes=(cache,))
    kept = f"'{sandbox.locate(cache)}/kept'"
    assert (
        bench.run(f"mkdir -p a/b; touch .hidden a/b/c; chmod 500 a/b; echo yes > {kept}", sandbox)[0].code
        == 0
    )
    sandbox.clear()
    assert bench.run(f"ls -A; cat {kept}", sandbox)[1] == "yes\n"


def test_exit_codes_and_both_streams_come_back(bench):
    ended, output = bench.run("echo out; echo err >&2; exit 7")
    assert (ended.code, ended.timed_out, sorted(output.split())) == (7, False, ["err", "out"])
    assert bench.run("kill -9 $$")[0].code == 137


def test_a_command_gets_its_own_variables_none_of_the_hosts_and_no_input(bench, monkeypatch):
    monkeypatch.setenv("LEAK", "1")
    assert bench.run('cat; echo "$GIVEN|$LEAK"', env={"GIVEN": "a $b 'é'"})[1] == "a $b 'é'|\n"
    assert bench.run('echo "[$GIVEN]"')[1] == "[]\n"


def test_the_network_is_there_only_when_asked_for(bench):
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = (
            f"python -c 'import socket; socket.create_connection((\"127.0.0.1\", {server.getsockname()[1]}))'"
        )
        assert bench.run(reach, bench.open(network=True))[0].code == 0
        assert bench.run(reach)[0].code != 0 or "not cut off" in bench.notes[-1]


def test_time_runs_out_and_nothing_outlives_its_command(bench):
    assert bench.run("sleep 600", timeout=0.3)[0].timed_out
    holder = "flock lock sh -c 'touch up; sleep 600'"
    assert bench.run(f"{holder} & until test -f up; do sleep 0.05; done")[0].code == 0
    assert bench.run("flock --wait 60 lock true")[0].code == 0


def test_pythons_own_library_is_not_compiled_again_by_each_command(bench):
    verbose = "python -v -c 'import json, zipfile' 2>&1 | grep 'code object from.*json'"
    bench.run(verbose)  # a prefix on the host keeps what this writes; a container keeps nothing
    lines = bench.run(verbose)[1].splitlines()
    assert lines and all(line.endswith(".pyc'") for line in lines)


def test_closing_stops_what_runs_and_what_would_follow(bench):
    is_up = threading.Event()
    closer = threading.Thread(target=lambda: (is_up.wait(), bench.engine.close()))
    closer.start()
    for script in ("echo up; sleep 600", "true"):
        with pytest.raises(Cancelled):
            bench.run(script, on_output=lambda lines: is_up.set())
    closer.join()


@in_containers
def test_a_reusable_container_carries_nothing_from_step_to_step(bench):
    places = "/tmp/left /var/tmp/left /dev/shm/left"
    first = bench.run(f"touch {places} && ! touch /opt/left 2>/dev/null && cat /etc/hostname")
    bench.sandbox.clear()
    assert first[0].code == 0
    assert bench.run(f"ls {places} 2>/dev/null; cat /etc/hostname")[1] == first[1]  # the very same container


@in_containers
def test_a_container_that_was_killed_between_steps_is_replaced(bench, docker_client):
    first = bench.run("cat /etc/hostname")[1].strip()
    docker_client.api.kill(first)
    wait_until(lambda: not docker_client.api.inspect_container(first)["State"]["Running"])
    ended, second = bench.run("cat /etc/hostname")
    assert (ended.code, second.strip() == first) == (0, False)


def test_the_current_docker_context_is_honoured_unless_docker_host_is_set(
    docker_client, tmp_path, monkeypatch
):
    real = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    folder = tmp_path / "contexts/meta" / hashlib.sha256(b"other").hexdigest()
    folder.mkdir(parents=True)
    endpoint = {"Host": "unix:///nonexistent/other.sock", "SkipTLSVerify": False}
    (folder / "meta.json").write_text(
        json.dumps({"Name": "other", "Metadata": {}, "Endpoints": {"docker": endpoint}})
    )
    (tmp_path / "config.json").write_text('{"currentContext": "other"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    with pytest.raises(UnusableEnvironment, match=r"other\.sock"):
        connect()
    monkeypatch.setenv("DOCKER_HOST", real)
    assert connect().ping()
