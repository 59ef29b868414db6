"""An agent that answers wrongly cannot write outside its directory, or pass off a changed file."""

import contextlib
import hashlib
import io
import os

import pytest

from remote_machines import engine_options
from wheelyard.base.errors import UnusableEnvironment
from wheelyard.config.remote import SshAddress, parse_test_machine
from wheelyard.engines.channels import Channels
from wheelyard.engines.protocol import SandboxSpec
from wheelyard.engines.sandbox import AgentSandbox, AgentSetup
from wheelyard.inside.messages.trees import FILE, FOLDER, LINK, Entry
from wheelyard.inside.messages.wire import BLOCK, GREETING, Wire

TOP = Entry("", FOLDER)


def file(name, content=b"x"):
    return Entry(name, FILE, 0o644, 0, len(content), hashlib.sha256(content).hexdigest())


class Script:
    """A channel whose answers are written in advance."""

    def __init__(self, entries, blocks):
        self._answers = io.BytesIO()
        self._answers.write(b"a login's chatter" + GREETING)
        wire = Wire(bytes, self._answers.write)
        wire.send_message(
            root="/far", folder="/far/work", has_network=False, name="far", system="", python=""
        )
        wire.send_message(entries=entries)
        for block in blocks:
            wire.send(BLOCK, block)
        wire.send_message()
        self._answers.seek(0)

    def receive(self):
        return self._answers.read(7)

    def send(self, data):
        pass

    def why_lost(self):
        return ""

    def close(self):
        pass


def get(tmp_path, entries, blocks=(b"x", b"")):
    (tmp_path / "out").mkdir()
    channel = contextlib.nullcontext(Script(entries, blocks))
    place = AgentSetup(route="ssh", address="far", cache="/far")
    options = engine_options(tmp_path / "own", tmp_path / "own")
    AgentSandbox(SandboxSpec(None), place, lambda: channel, Channels(), options).get(
        "result", tmp_path / "out/result"
    )


def test_a_sound_answer_is_written(tmp_path):
    get(tmp_path, [TOP, Entry("a", FOLDER), file("a/b")])
    assert (tmp_path / "out/result/a/b").read_bytes() == b"x"


@pytest.mark.parametrize(
    "entries",
    [
        [TOP, file("../escaped")],
        [TOP, Entry("..", FOLDER), file("../escaped")],
        [TOP, file("/escaped")],
        [TOP, Entry("link", LINK, content=".."), file("link/escaped")],
        [Entry("", LINK, content="."), file("escaped")],
        [TOP, Entry("twice", LINK, content="../escaped"), file("twice")],
        [TOP, file("nul\0")],
        [TOP, ["too", "few", "kinds", "of", "things"]],
    ],
)
def test_a_name_that_leads_elsewhere_is_refused_before_anything_is_written(tmp_path, entries):
    with pytest.raises(UnusableEnvironment, match="cannot be right"):
        get(tmp_path, entries)
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize("blocks", [(b"y", b""), (b"",), (b"x", b"x", b""), (b"x",)])
def test_a_file_that_is_not_the_one_announced_is_refused(tmp_path, blocks):
    with pytest.raises(UnusableEnvironment, match="cannot be right"):
        get(tmp_path, [TOP, file("a")], blocks)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (" Kubernetes ", "kubernetes"),
        ("SSH://gpu-box/", SshAddress("gpu-box")),
        ("ssh://a.b@example.org@10.0.0.1:2222", SshAddress("10.0.0.1", "a.b@example.org", "2222")),
        ("ssh://[::1]:22", SshAddress("::1", None, "22")),
    ],
)
def test_a_place_may_be_spelled_as_people_do(text, meant):
    assert parse_test_machine(text) == meant


@pytest.mark.parametrize(
    "text", ["gpu-box", "ssh://", "ssh://-F", "ssh://a b", "ssh://me:secret@box", "ssh://a/b"]
)
def test_anything_else_is_refused_without_being_repeated(text):
    with pytest.raises(ValueError, match=r"^it is not ssh://\[USER@\]HOST"):
        parse_test_machine(text)
