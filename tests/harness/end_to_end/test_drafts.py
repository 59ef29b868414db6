"""Drafts are quick, never test old code, and never pass for a proof."""

import random
import signal

import pytest

from pebbles import BACKENDS
from subjects import wait_until

GENERATOR = """import pebble_table
open('pebble/answer.h', 'w').write(f'#define ANSWER {pebble_table.VALUE}')
"""


def test_an_edit_to_python_needs_no_backend_and_the_last_failure_comes_first(pebble):
    project = pebble()
    project.commit()
    project.run()
    project.write(
        "pebble/__init__.py", "from pebble._c import answer as _answer\nanswer = lambda: _answer() + 0.0\n"
    )
    failed = project.run("run", "--draft", expect=1)
    assert (failed.statuses["sdist"], failed.statuses["wheel"]) == ("skipped", "cached")
    assert [test["outcome"] for test in failed.report["tests"]] == ["passed", "failed"]

    ran = project.edit("pebble/__init__.py", "0.0", "0").run("run", "--draft", "--", "-v")
    assert (ran.target["outcome"], ran.claims["source"]) == ("draft", "not-shown")
    assert ran.log("test").index("test_type.py::") < ran.log("test").index("test_answer.py::")
    project.commit()
    for command in (["merge"], ["release", "stage"]):
        assert (
            "holds a draft"
            in project.run(*command, "wheelyard-out", "--out", f"../{command[0]}", expect=1).output
        )

    project.write("pebble/answer.h", "#define ANSWER 41\n")
    assert project.run("run", "--draft", expect=1).ran[0] == "wheel"


def test_a_shipped_module_that_the_build_also_runs_goes_through_the_backend(pebble):
    project = pebble().write("pebble_table.py", "VALUE = 42\n")
    project.edit("setup.py", "setup(", f"{GENERATOR}setup(py_modules=['pebble_table'], ")
    project.edit("pyproject.toml", "build_meta", "build_meta:__legacy__").run("run", "--draft")
    failed = project.write("pebble_table.py", "VALUE = 41\n").run("run", "--draft", expect=1)
    assert failed.detail("wheel") == "source changed: pebble_table.py"


@pytest.mark.slow
def test_watch_drafts_after_each_save_and_outlives_bad_settings(pebble, tmp_path):
    project, log = pebble(), tmp_path / "watch.log"
    with log.open("w") as stream, project.running("watch", stdout=stream) as process:
        saves = [
            ("wheelyard.toml", "pyton = 1"),
            ("wheelyard.toml", ""),
            ("pebble/__init__.py", "answer = int"),
        ]
        for number, save in enumerate([*saves, None], 1):
            wait_until(lambda number=number: log.read_text().count("Waiting for a change") == number)
            if save:
                project.write(*save)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    first, bad, _, broken, _ = log.read_text().split("Waiting for a change")
    assert " draft " in first and "unknown setting" in bad and "1 failed" in broken


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_under_random_edits_a_draft_holds_what_a_full_run_builds(pebble, backend, tmp_path):
    project, chance = pebble(backend), random.Random(backend)
    project.commit()
    edits = {
        "pebble/__init__.py": "# {}\n",
        "pebble/answer.h": "int mark_{0} = {0};\n",
        "pebble/extra.py": "EXTRA = {}\n",
        "tests/test_type.py": "# {}\n",
    }

    def code_of(ran):
        return {name: content for name, content in ran.members.items() if name.endswith((".py", ".so"))}

    for turn in range(3):
        for number in range(3):
            name = chance.choice(list(edits))
            with (project.folder / name).open("a") as file:
                file.write(edits[name].format(10 * turn + number))
            drafted = code_of(project.run("run", "--draft", "--", "-k", "answer"))
        assert drafted == code_of(project.run("build", "--out", "../full"))
