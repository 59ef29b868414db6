"""One suite for every engine."""

import hashlib
import json
import os
import socket
import threading

import pytest
from wheelyard.engines.options import EngineOptions, open_engine

from subjects import wait_until
from wheelyard.base.errors import Cancelled, UnusableEnvironment
from wheelyard.base.locks import Slots
from wheelyard.base.logs import Redactor, StepLog
from wheelyard.config.load import load_project
from wheelyard.engines.docker.client import connect
from wheelyard.engines.network import read_network_settings
from wheelyard.engines.protocol import Command, Mount
from wheelyard.plan.targets import select_targets
from wheelyard.toolchains.lockbook import LockBook


class Bench:
    def __init__(self, name, folder, cache):
        self.notes = []
        options = EngineOptions(
            cache, cache, folder, read_network_settings(), Slots(2), self.notes.append, pull=False
        )
        self.engine = open_engine(name, options)
        self.log = StepLog(folder / "log", Redactor({}))
        (self.target,) = select_targets(load_project(folder, environ={}), [])
        self.locked = LockBook(folder, cache).lock(self.target.build_image)
        self.image = self.engine.prepare(self.locked, self.log)
        self.work = Mount(folder / "wörk space", "/work", writable=True)
        self.work.host.mkdir()

    def run(self, script, **options):
        log = StepLog(self.log.path, Redactor({}))
        command = Command(
            self.image, ["sh", "-c", script], self.engine.locate(self.work), mounts=[self.work], **options
        )
        try:
            return self.engine.run(command, log), log.tail()
        finally:
            log.close()


@pytest.fixture(params=["docker", "host"])
def bench(request, tmp_path, shared_cache, monkeypatch):
    if request.param == "docker":
        request.getfixturevalue("docker_client")
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(shared_cache))
    made = Bench(request.param, tmp_path, shared_cache)
    yield made
    made.engine.close()
    made.log.close()


def test_an_image_is_made_once_and_holds_the_locked_toolchain(bench):
    again = bench.engine.prepare(bench.locked, bench.log)
    assert (again.tag, again.made) == (bench.image.tag, False)
    _, output = bench.run("$CC -dumpfullversion; python -V; command -v cmake")
    locks = bench.locked.prefixes
    expected = [locks["gcc"].version_of("gcc"), "Python", locks["python"].version_of("python")]
    assert output.split() == [*expected, f"{bench.image.prefixes['tools']}/bin/cmake"]


def test_exit_codes_and_both_streams_come_back(bench):
    ended, output = bench.run("echo out; echo err >&2; exit 7")
    assert (ended.code, ended.timed_out, sorted(output.split())) == (7, False, ["err", "out"])
    assert bench.run("sh -c 'kill -9 $$'; exit $?")[0].code == 137


def test_a_command_gets_its_own_variables_none_of_the_hosts_and_no_input(bench, monkeypatch):
    monkeypatch.setenv("LEAK", "1")
    assert bench.run('cat; echo "$GIVEN|$LEAK"', env={"GIVEN": "a $b 'é'"})[1] == "a $b 'é'|\n"


def test_what_it_writes_is_the_callers(bench):
    bench.run("mkdir made && echo text > made/file")
    assert (bench.work.host / "made/file").stat().st_uid == os.getuid()


def test_the_network_is_there_only_when_asked_for(bench):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = (
            f"python -c 'import socket; socket.create_connection((\"127.0.0.1\", {server.getsockname()[1]}))'"
        )
        assert bench.run(connect, network=True)[0].code == 0
        assert bench.run(connect)[0].code != 0 or "not cut off" in bench.notes[-1]


def test_time_runs_out_and_nothing_outlives_its_command(bench):
    assert bench.run("sleep 600", timeout=0.3)[0].timed_out
    holder = "flock lock sh -c 'touch up; sleep 600'"
    assert bench.run(f"{holder} & until test -f up; do sleep 0.05; done")[0].code == 0
    assert bench.run("flock --wait 60 lock true")[0].code == 0


def test_the_time_of_a_command_that_was_started_early_counts_from_when_it_begins(bench):
    begun = threading.Event()
    beginner = threading.Thread(target=lambda: (wait_until((bench.work.host / "waited").exists), begun.set()))
    beginner.start()
    ended, _ = bench.run("sleep 0.6; touch waited; sleep 600", timeout=0.1, begun=begun)
    assert ended.timed_out and (bench.work.host / "waited").exists()
    beginner.join()


def test_pythons_own_library_is_not_compiled_again_by_each_command(bench):
    verbose = "python -v -c 'import json, zipfile' 2>&1 | grep 'code object from.*json'"
    bench.run(verbose)  # a prefix on the host keeps what this writes; a container keeps nothing
    lines = bench.run(verbose)[1].splitlines()
    assert lines and all(line.endswith(".pyc'") for line in lines)


def test_closing_stops_what_runs_and_what_would_follow(bench):
    closer = threading.Thread(
        target=lambda: (wait_until((bench.work.host / "up").exists), bench.engine.close())
    )
    closer.start()
    for script in ("touch up; sleep 600", "true"):
        with pytest.raises(Cancelled):
            bench.run(script)
    closer.join()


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
