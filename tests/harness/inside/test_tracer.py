"""The tracer completes a dependency file with all that a command opened, and otherwise changes nothing."""

import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subjects import lay_out
from wheelyard.inside.step_programs import tracer
from wheelyard.inside.step_programs.common import tracer_command


def compile_with(folder, script):
    """A shell script stands for the compiler. It writes the dependency file `out.d`."""
    command = [*tracer_command(), "compile", f"{folder}/toolchain", str(folder), "/bin/sh", "-c", script]
    return subprocess.run([*command, "-MF", "out.d"], cwd=folder, capture_output=True, text=True)


def prerequisites(rules):
    first = rules.replace("\\\n", " ").partition("\n")[0].partition(": ")[2]
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in re.findall(r"(?:\\ |\S)+", first)]


def test_inputs_are_added_and_outputs_and_the_toolchain_are_not(tmp_path):
    names = ["listed.h", "deep/a table", "real/beside", "real/sub/.keep", "toolchain/own", "unread"]
    folder = lay_out(tmp_path.resolve(), dict.fromkeys(names, ""))
    (folder / "link").symlink_to("real/sub")
    script = """echo 'out.o: listed.h' > out.d; : > temporary
        cat listed.h temporary toolchain/own link/../beside absent; (cd deep && cat 'a table') & wait"""
    assert compile_with(folder, script).returncode == 0
    listed = [path for path in prerequisites((folder / "out.d").read_text()) if not path.startswith("/usr")]
    assert listed == ["listed.h", f"{folder}/deep/a table", f"{folder}/real/beside"]


@pytest.mark.parametrize(("script", "code"), [("exit 3", 3), ("kill -9 $$", 137), ("kill -PIPE $$", 141)])
def test_the_output_and_the_exit_are_the_commands_own(tmp_path, script, code):
    done = compile_with(tmp_path, f"echo out; echo error >&2; {script}")
    assert (done.returncode, done.stdout, done.stderr) == (code, "out\n", "error\n")


@pytest.mark.parametrize(
    ("words", "expected"),
    [("-MD -o a/b.c.o", "a/b.c.d"), ("-MFx -o y.o", "x"), ("-Wp,-MD,x -oy.o", "x"), ("@options", "a b")],
)
def test_the_dependency_file_is_found(tmp_path, monkeypatch, words, expected):
    monkeypatch.chdir(lay_out(tmp_path, {"options": "-MF 'a b'"}))
    assert tracer.dependency_file(["cc", *words.split()]) == expected


@settings(derandomize=True, database=None)
@given(
    st.sampled_from(["o: a b", "o: a \\\n b\n", "o: a b\n\nb:\n"]),
    st.lists(st.text("x/ #$é", min_size=1, max_size=6), max_size=3),
)
def test_added_paths_are_read_back_from_the_first_rule(rules, paths):
    completed = tracer.with_dependencies(rules, paths)
    assert prerequisites(completed) == ["a", "b", *paths]
    assert completed.endswith("b:\n") == rules.endswith("b:\n")


@pytest.mark.parametrize(("read", "code"), [("'a b.rs' libdep.rlib", 0), ("table", tracer.UNLISTED_INPUT)])
def test_rustc_is_found_out_if_it_reads_a_file_that_it_does_not_list(tmp_path, read, code):
    folder = lay_out(tmp_path.resolve(), dict.fromkeys(["a b.rs", "libdep.rlib", "table"], ""))
    script = rf"cat {read}; printf '%s' 'out: a\ b.rs' > out.d"
    assert (
        subprocess.run([*tracer_command(), "rustc", folder, "/bin/sh", "-c", script], cwd=folder).returncode
        == code
    )
