"""A project's own tools, which are also how to make a tool misbehave."""

import json
import os
import signal
import subprocess
import sys

import pytest

from style_repository import FORMATTED
from wheelyard.style import batches, processes, sources
from wheelyard.style.tools import Tool


def add_tool(repository, name="mine", **scripts):
    """Each script is the shell text of `check` or `format`."""
    lines = [f"[style.tool.{name}]", 'files = ["*.txt"]']
    lines += [f"{key} = {json.dumps(['sh', '-c', text, 'sh'])}" for key, text in scripts.items()]
    with open(repository.root / "wheelyard.toml", "a") as settings:
        settings.write(
            ('style.disable = ["tombi"]\n' if not settings.tell() else "") + "\n".join(lines) + "\n"
        )


def test_a_linter_that_stops_at_its_first_finding_passes_nothing_unread(repository):
    add_tool(repository, check='for f; do if grep -q bad "$f"; then echo "$f:1:2: bad"; exit 1; fi; done')
    repository.write({"a.txt": "bad", "b.txt": "good", "c.txt": "bad"})
    assert repository.style(code=1).findings == [("a.txt", 1, 2, "mine"), ("c.txt", 1, 2, "mine")]


def test_the_file_that_crashes_a_tool_is_named(repository):
    add_tool(repository, check='if grep -q bad "$@"; then kill -KILL $$; fi')
    repository.write({f"{number}.txt": "bad" if number == 5 else "good" for number in range(9)})
    printed = repository.style(code=1)
    assert "5.txt:1:1: mine failed on this file: was killed by signal 9" in printed.out
    assert printed.read("mine") == (8, 0)


def test_a_missing_program_is_a_failure(repository):
    settings = '[style.tool.mine]\nfiles = ["docs/*"]\ncheck = ["no-such-program"]\n'
    repository.write({"wheelyard.toml": settings, "docs/a": "a"})
    assert "cannot start `no-such-program`" in repository.style("docs", code=1).out


def test_a_program_that_was_not_fetched_is_never_cached(repository):
    add_tool(repository, check="test ! -e broken")
    repository.write({"a.txt": "a"})
    repository.style()
    repository.write({"broken": ""})
    repository.style(code=1)


def test_a_tool_that_hangs_is_stopped(repository, monkeypatch):
    monkeypatch.setattr(processes, "TIME_LIMIT", 0.2)
    add_tool(repository, check="sleep 100 & wait")
    repository.write({"a.txt": "a"})
    assert "was stopped after" in repository.style(code=1).out


def test_an_interrupt_ends_the_tools(repository, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    add_tool(repository, check="exec sleep 100 >../pipe")
    repository.write({"a.txt": "a"})
    with (
        subprocess.Popen([sys.executable, "-m", "wheelyard", "style"]) as run,
        open(tmp_path / "pipe") as pipe,
    ):
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 130
        assert pipe.read() == ""


def test_fixes_are_repeated_until_nothing_changes(repository):
    add_tool(repository, format="sed s/aa/a/")
    repository.write({"a.txt": "aaaa\n"})
    assert "-aaaa\n+a\n" in repository.style(code=1).out
    repository.style("--fix")
    assert (repository.root / "a.txt").read_text() == "a\n"


@pytest.mark.parametrize(
    ("formatters", "said"),
    [
        (["true"], "printed nothing"),
        (["echo half; exit 3"], "exited with 3"),
        (["tr a b", "tr b a"], "cannot be fixed"),
    ],
)
def test_a_bad_formatter_loses_nothing(repository, formatters, said):
    for number, script in enumerate(formatters):
        add_tool(repository, f"mine{number}", format=script)
    repository.write({"a.txt": "a\n"})
    assert said in repository.style("--fix", code=1).out
    assert (repository.root / "a.txt").read_text() == "a\n"


def test_an_edit_during_the_run_is_not_overwritten(repository):
    add_tool(repository, format="echo edited >a.txt; tr x y")
    repository.write({"a.txt": "x\n"})
    repository.style("--fix")
    assert (repository.root / "a.txt").read_text() == "edited\n"


def test_dropping_and_excluding(repository):
    settings = """
        [style]
        exclude = ["vendor/", "*_pb2.py", "!keep_pb2.py"]
        disable = ["tombi", "ruff"]
        tool.ruff-format.exclude = ["legacy.py"]
    """
    names = ["vendor/a.py", "sub/a_pb2.py", "keep_pb2.py", "legacy.py"]
    repository.write({"wheelyard.toml": settings} | dict.fromkeys(names, "import os;x=1\n"))
    assert repository.style(code=1).findings == [("keep_pb2.py", 1, 10, "ruff-format")]
    assert "not 1 that `style.exclude` lists" in repository.style("vendor/a.py").out


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('disable = ["shelcheck"]', "did you mean `shellcheck`"),
        ('tool.ruf.exclude = ["a"]', "did you mean `ruff`"),
        ("tool.ruff.check = []", "is empty"),
        ('tool.ruff.pypi = ["ruff>=0.1"]', "not an exact version"),
        ('tool.licence.check = ["true"]', "takes `exclude` only"),
        ('exclude = ["a\\\\"]', "bad pattern"),
    ],
)
def test_bad_settings(repository, settings, said):
    repository.write({"wheelyard.toml": f"[style]\n{settings}\n"})
    assert said in repository.style(code=2).err


def test_the_cache_goes_by_content_and_survives_damage(repository, style_cache):
    repository.write({"a.py": FORMATTED, "b.py": FORMATTED})
    repository.style()
    status = (repository.root / "a.py").stat()
    repository.write({"a.py": "x  =1\n"})
    os.utime("a.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert repository.style(code=1).read("ruff-format") == (2, 1)
    repository.write({"a.py": FORMATTED})
    assert repository.style().read("ruff-format") == (2, 2)
    for stored in (style_cache / "style" / "results").iterdir():
        stored.write_bytes(stored.read_bytes()[:30])
    assert repository.style().read("ruff-format") == (2, 0)


def test_a_file_too_large_to_read_does_not_pass(repository):
    repository.write({"a.py": b"#" * (sources.MAX_BYTES + 1)})
    assert "is over 32 MiB" in repository.style(code=1).out


def test_batches_fit_a_command_line_and_lose_no_file():
    paths = [f"{'folder/' * 30}{number}.py" for number in range(5000)] + ["new\nline.py"]
    split = batches.split(paths, workers=2)
    assert sorted(path for batch in split for path in batch) == sorted(paths)
    assert max(len(" ".join(batch)) for batch in split) < 128 * 1024
    assert ["new\nline.py"] in split


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*", ["Dockerfile", "Dockerfile.gpu", "a.c", "d.c/BUILD", "d/.c", "d/e/b.tar.gz"]),
        ("*.c", ["a.c", "d/.c"]),
        ("*.[ch]", ["a.c", "d/.c"]),
        ("*.tar.gz", ["d/e/b.tar.gz"]),
        ("Dockerfile*", ["Dockerfile", "Dockerfile.gpu"]),
        ("BUILD", ["d.c/BUILD"]),
        ("d/*.gz", ["d/e/b.tar.gz"]),
        ("/a.c", ["a.c"]),
    ],
)
def test_globs(tmp_path, glob, expected):
    paths = ["Dockerfile", "Dockerfile.gpu", "a.c", "d.c/BUILD", "d/.c", "d/e/b.tar.gz"]
    assert sources.FileContents(tmp_path).assign([Tool(name="t", files=(glob,))], paths) == {"t": expected}
