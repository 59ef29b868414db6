"""Which source files count as merely copied, with real programs that copy and read them."""

import json
import subprocess
import venv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subjects import lay_out
from wheelyard.inside.messages import ANSWER_FILE
from wheelyard.inside.step_programs import usage
from wheelyard.run.steps.draft import _find_copies

# As a backend does: stage the files in a new directory, and then pack the copies.
BACKEND = """import os, shutil, sys, zipfile
os.makedirs('../tmp/staged/p')
for name in ('a.py', 'b.py'):
    shutil.copyfile(f'p/{name}', f'../tmp/staged/p/{name}')
exec(compile(sys.argv[1], __file__, 'exec'))
with zipfile.ZipFile('../tmp/wheel.zip', 'w') as wheel:
    for name in ('a.py', 'b.py'):
        wheel.write(f'../tmp/staged/p/{name}')
"""


@pytest.fixture
def record(tmp_path):
    work = lay_out(tmp_path.resolve(), {"src/p/a.py": "A = 1\n", "src/p/b.py": "", "src/idle.py": ""})
    lay_out(work, {"backend.py": BACKEND, "src/own.py": "open('idle.py').read()"})
    venv.create(work / "env", symlinks=True)

    def run(code):
        with usage.recording(work):
            subprocess.run(
                [work / "env/bin/python", "-B", work / "backend.py", code], cwd=work / "src", check=True
            )
        result = json.loads((work / ANSWER_FILE).read_text())["result"]
        return {"once": result["read_once"], "used": result["read_and_used"]}

    return run


def test_a_file_that_is_only_copied_was_opened_once(record):
    assert record("") == {"once": ["p/a.py", "p/b.py"], "used": []}


@pytest.mark.parametrize(
    "code",
    [
        "sys.path.insert(0, ''); import p.a",
        "import runpy; runpy.run_path('p/' + chr(97) + '.py')",
        "os.system('cat p/a* >/dev/null')",
        "os.symlink('p/a.py', 'link'); open('link').read()",
        "open('../tmp/staged/p/a.py').read()",
        "os.system('cat ../tmp/staged/p/a* >/dev/null')",
        "os.system('sed -i s/X/Y/ ../tmp/staged/p/a.py')",
        "os.makedirs('../tmp/x/y'); os.link('../tmp/staged/p/a.py', '../tmp/x/y/a.py'); "
        "open('../tmp/x/y/a.py').read(); open('../tmp/x/y/a.py').read()",
        "open('p/a.py', 'w').write('A = 1\\n')",
    ],
)
def test_any_other_access_to_a_file_or_its_copy_is_a_use(record, code):
    assert record(code) == {"once": ["p/b.py"], "used": ["p/a.py"]}


def test_one_open_by_the_projects_own_code_is_a_use(record):
    assert record("sys.path.insert(0, ''); import own")["used"] == ["idle.py"]


def test_every_file_counts_as_used_if_the_kernel_refuses_to_watch(record, monkeypatch, capsys):
    monkeypatch.setattr(usage, "_EVENTS", 0)
    assert record("") == {"once": [], "used": ["idle.py", "own.py", "p/a.py", "p/b.py"]}
    assert "every source file counts as read" in capsys.readouterr().out


PATHS = st.lists(st.sampled_from(["a", "b"]), min_size=1, max_size=3).map(
    lambda parts: "/".join(parts) + ".py"
)
FILES = st.dictionaries(PATHS, st.sampled_from(["one", "two"]), max_size=6)


@settings(derandomize=True, database=None)
@given(FILES, st.sampled_from(["", "src/", "python/lib/"]), st.data())
def test_a_copy_is_never_mapped_to_another_files_member(members, folder, data):
    files = {folder + name: digest for name, digest in members.items()}
    opened = data.draw(st.permutations(sorted(files)))
    copies = _find_copies({name: files[name] for name in opened}, members)
    assert all(name == folder + member for name, member in copies.items())
    if len({(name.rpartition("/")[2], digest) for name, digest in members.items()}) == len(members):
        assert copies.keys() == files.keys()
