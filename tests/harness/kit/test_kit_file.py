"""A kit is packed on the fake engine, and run by this Python."""

import json
import subprocess
import sys
import tarfile

from wheelyard.kit.contents import CONTENTS_FILE
from wheelyard.kit.pack import RUNNER_NEEDS


def pack(demo, expect=0):
    demo.commit()
    demo.run("build", "--out", "../build")
    return demo.run("kit", "--from", "../build", "--out", "../kit.pyz", expect=expect)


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
    ran = pack(demo.write("demo/__init__.py", "import pytest\n"), expect=1)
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
