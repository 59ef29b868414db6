"""A kit is packed on the fake engine, and run by this Python."""

import hashlib
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import zipfile

from subjects import PYTHON, wait_until
from wheelyard.config.interpreters import INTERPRETERS
from wheelyard.inside.kit_main import NEEDS_FILE
from wheelyard.kit.contents import CONTENTS_FILE
from wheelyard.kit.pack import RUNNER_NEEDS


def pack(demo, *words, expect=0):
    demo.commit()
    demo.run("build", "--out", "../build")
    return demo.run("kit", "--from", "../build", *words, "--out", "../kit.pyz", expect=expect)


def run_kit(demo, *words, out="../tested", expect=0):
    return demo.run("../kit.pyz", *words, "--out", out, program=[sys.executable], expect=expect)


def test_the_shards_of_a_kit_merge_into_a_proof(demo):
    pack(demo)
    for shard in "12":
        assert run_kit(demo, "--shard", f"{shard}/2", out=f"../tested/{shard}").target["outcome"] == "partial"
    merged = demo.run("merge", "../build", "../tested", "--out", "../merged")
    assert (merged.target["outcome"], "outside the clean image" in merged.claim("suite")) == ("proven", True)


def test_a_claim_fails_in_a_kit_as_in_a_run(demo):
    pack(demo.write("tests/test_bad.py", "def test_bad():\n    assert 1 == 2\n"))
    ran = run_kit(demo, expect=1)
    assert (ran.target["outcome"], ran.claims["suite"]) == ("failed", "failed")
    assert demo.run("merge", "../build", "../tested", "--out", "../m", expect=1).claims["suite"] == "failed"


def test_no_kit_is_made_of_a_wheel_that_does_not_import_alone(demo, tmp_path):
    ran = pack(demo.write("pebble/__init__.py", "import pytest\n"), expect=1)
    assert "No module named 'pytest'" in ran.output
    assert not (tmp_path / "kit.pyz").exists()


def test_a_kit_describes_its_checks_in_json_and_names_no_path_of_this_machine(demo, tmp_path):
    pack(demo)
    with tarfile.open(tmp_path / "kit.pyz", "r|gz") as kit:
        text = kit.extractfile(next(each for each in kit if each.name == CONTENTS_FILE)).read().decode()
    assert {"imports", "tests"} < json.loads(text).keys()
    assert str(tmp_path) not in text


def test_a_kit_imports_only_the_requirements_that_it_carries():
    script = (
        "import sys; before = set(sys.modules); import wheelyard.cli.kit_file\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    names = {name for name in imported.stdout.split() if not name.startswith("_")}
    assert names - {"typing_extensions"} <= {"wheelyard", *RUNNER_NEEDS}


def test_a_kits_result_counts_only_for_its_own_wheel(demo):
    pack(demo)
    assert run_kit(demo).target["outcome"] == "proven"
    demo.run("release", "stage", "../build", "../tested", "--out", "../staged")
    assert "holds the build" in run_kit(demo, out="../build", expect=2).output

    demo.write("pebble/more.py", "").run("build", "--out", "../other")
    assert "different wheels" in demo.run("merge", "../other", "../tested", "--out", "../m", expect=1).output


def test_a_wrong_machine_and_a_damaged_kit_each_get_one_line(demo):
    pack(demo, "--thin")
    kit = demo.folder.parent / "kit.pyz"
    whole = kit.read_bytes()
    with zipfile.ZipFile(kit) as archive:
        starter = {name: archive.read(name) for name in archive.namelist()}
        payload = whole[: archive.infolist()[0].header_offset]

    def refusal(payload, expect=3, **needs):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr("__main__.py", starter["__main__.py"])
            archive.writestr(NEEDS_FILE, json.dumps(json.loads(starter[NEEDS_FILE]) | needs))
        kit.write_bytes(payload + packed.getvalue())
        return run_kit(demo, expect=expect).output.splitlines()

    other = next(each.version for each in INTERPRETERS if each.name != PYTHON)
    for needs, words in (
        ({"python": f"CPython {other}"}, f"this kit is for CPython {other} on linux-x86_64, and this is"),
        ({"platform": "linux-aarch64"}, "on linux-aarch64, and this is"),
        ({"glibc": [9, 0]}, "needs glibc 9.0"),
    ):
        (line,) = refusal(payload, **needs)
        assert words in line
    (line,) = refusal(payload[: len(payload) // 2])
    assert "is damaged" in line

    swapped = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(payload)) as old, tarfile.open(fileobj=swapped, mode="w:gz") as new:
        for member in old:
            content = old.extractfile(member).read() if member.isreg() else b""
            content += b"\0" * (member.name == "wheel")
            member.size = len(content)
            new.addfile(member, io.BytesIO(content))
    payload = swapped.getvalue()
    as_packed = {"size": len(payload), "sha256": hashlib.sha256(payload).hexdigest()}
    assert "not the one that was built" in "".join(refusal(payload, expect=1, **as_packed))


def test_a_kit_that_is_stopped_leaves_nothing(demo, tmp_path):
    holder = (
        f"import os, time\ndef test_hold():\n    os.symlink(str(os.getpid()), {str(tmp_path / 'pid')!r})\n"
    )
    demo.write("tests/test_hold.py", holder + "    time.sleep(600)\n")
    pack(demo, "--thin")
    (tmp_path / "tmp").mkdir()
    words, env = ("../kit.pyz", "--out", "../tested"), {"TMPDIR": str(tmp_path / "tmp")}
    with demo.running(*words, program=[sys.executable], env=env) as process:
        wait_until((tmp_path / "pid").is_symlink)
        process.send_signal(signal.SIGTERM)
        demo.finish(process, expect=130)
    state = ["ps", "-o", "stat=", "-p", os.readlink(tmp_path / "pid")]
    wait_until(lambda: subprocess.run(state, capture_output=True, text=True).stdout[:1] in ("", "Z"), 30)
    assert os.listdir(tmp_path / "tmp") == []
    assert not (tmp_path / "tested/report.json").exists()


def test_kit_builds_first_if_it_must_and_replaces_no_other_file(demo):
    assert "is no kit" in demo.run("kit", "--out", "pyproject.toml", expect=2).output
    for _ in range(2):
        assert "wheelyard merge wheelyard-out DIR" in demo.run("kit", "--thin", "--out", "../kit.pyz").output
    assert (
        "needs one target" in demo.run("kit", "--with", "py311,py312", "--out", "../k.pyz", expect=2).output
    )
