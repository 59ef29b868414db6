"""What was written in format 1 still merges, stages and verifies, and earns the outcome that it should."""

import json
import shutil
from pathlib import Path

import pytest

from wheelyard.cli.main import main
from wheelyard.results.report import read_report
from wheelyard.results.timings import read_timings

SAMPLES = Path(__file__).parents[2] / "samples"
with_evidence = pytest.mark.parametrize("samples", ["format-1-with-evidence"], indirect=True)


@pytest.fixture(autouse=True, params=["format-1", "format-1-with-evidence"])
def samples(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES / request.param, tmp_path / "samples"))
    return request.param


def merged(*folders, code=0):
    assert main(["merge", *folders, "--out", "again"]) == code
    (target,) = read_report(Path("again")).targets
    return target


def stage(*folders):
    return main(["release", "stage", *folders, "--out", "staged"])


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("folders", "outcome"),
    [
        ("built", "built"),
        ("built shard-1 shard-2", "proven"),
        ("merged", "proven"),
        ("whole", "proven"),
        ("command", "proven"),
        ("narrowed", "partial"),
    ],
)
def test_output_folders_merge_and_only_proven_ones_stage(folders, outcome):
    assert merged(*folders.split()).outcome == outcome
    assert stage("again") == (0 if outcome == "proven" else 1)


@pytest.mark.parametrize("folders", ["whole", "command", "merged", "built shard-1 shard-2 merged"])
def test_output_folders_stage_as_they_are(folders):
    assert stage(*folders.split()) == 0
    assert main(["release", "verify", "staged"]) == 0


def test_a_folder_that_was_trimmed_to_its_report_and_files_stages():
    shutil.rmtree("whole/py311-cpu/tests")
    assert stage("whole") == 0


def test_a_release_verifies_and_staging_its_outputs_again_gives_the_same_files():
    assert main(["release", "verify", "release"]) == 0
    assert stage("merged") == 0
    before, now = (json.loads(Path(name, "manifest.json").read_text()) for name in ("release", "staged"))
    assert [file for file in now["files"] if file["kind"] != "record"] == [
        file for file in before["files"] if file["kind"] != "record"
    ]
    target = now["targets"][0]
    target["claims"] = [claim for claim in target["claims"] if claim["name"] != "contents"]  # which is newer
    for field in before["targets"][0].keys() - {"evidence"}:
        assert now["targets"][0][field] == before["targets"][0][field]
    assert (before["format"], now["format"]) == (1, 2)


def test_an_upgraded_result_says_so_through_every_later_step(samples):
    for _ in range(2):
        target = merged("whole")
        assert target.detail == "2 passed; judged by the checks of wheelyard 0.1.0"
        not_shown = [claim.name for claim in target.claims if claim.status == "not-shown"]
        assert not_shown == (
            ["source", "offline", "portable", "contents", "stands-alone"]
            if samples == "format-1"
            else ["contents"]
        )
        shutil.rmtree("whole")
        Path("again").rename("whole")
    assert stage("whole") == 0
    assert "0.1.0" in Path("staged/manifest.json").read_text()


def test_a_report_of_format_2_gets_no_such_leniency():
    report = json.loads(Path("whole/report.json").read_text())
    report["targets"][0].get("evidence", {}).pop("imports", None)
    Path("whole/report.json").write_text(json.dumps(report | {"format": 2}))
    assert merged("whole").outcome in ("built", "partial")
    assert stage("whole") == 1


@with_evidence
def test_a_host_that_had_a_network_keeps_the_outcome_of_its_time():
    target = merged("host")
    assert (target.outcome, target.claims[1].status) == ("proven", "not-shown")
    assert stage("again") == 0
    assert main(["release", "verify", "host-release"]) == 0


@with_evidence
def test_a_kits_result_merges_and_stages():
    assert merged("built", "kit").outcome == "proven"
    assert stage("built", "kit") == 0


def test_timings_are_read():
    assert set(read_timings(Path("merged/timings.json"), "cpu")) == {
        "tests/test_more.py",
        "tests/test_plain.py",
    }


def test_a_narrowed_run_does_not_meet_an_expectation(capsys):
    assert merged("narrowed", "--expect", "py311-cpu", code=1).outcome == "partial"
    assert "only a part of its suite was run" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folder", "word", "refusal"),
    [("built", "built", "built but not tested"), ("shard-1", "partial", "incomplete")],
)
def test_the_word_proven_in_a_report_proves_nothing(folder, word, refusal, capsys):
    edit(f"{folder}/report.json", f'"outcome": "{word}"', '"outcome": "proven"')
    assert stage("built", folder) == 1
    assert refusal in capsys.readouterr().err


def test_stage_reads_the_recorded_results(capsys):
    edit("whole/py311-cpu/tests/results.jsonl", '"outcome":"passed"', '"outcome":"failed"')
    assert stage("whole") == 1
    assert "recorded results disagree" in capsys.readouterr().err
