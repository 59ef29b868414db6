"""A second machine is a second cache folder."""

import json
import shutil

import pytest

from release_servers import static_site


@pytest.fixture
def stored(pebble, tmp_path):
    project = pebble().settings('store.url = "../store"')
    project.commit()
    first = project.run(env={"WHEELYARD_STORE_WRITE": "1"})
    return project, first.target["sha256"], {"WHEELYARD_CACHE_DIR": str(tmp_path / "second")}


def test_a_fresh_machine_ends_as_the_first_did_and_runs_nothing(stored, tmp_path):
    project, wheel, fresh = stored
    with static_site(tmp_path / "store") as address:
        ran = project.run("run", "--verbose", env=fresh | {"WHEELYARD_STORE_URL": address})
    assert (ran.target["outcome"], ran.target["sha256"]) == ("proven", wheel)
    assert set(ran.statuses.values()) == {"cached"} and ran.detail("test") == "from the shared store"
    assert not any((tmp_path / "second" / name).exists() for name in ("uv", "conda", "ccache"))

    # Though they are in its own cache by now.
    project.run(env=fresh | {"WHEELYARD_STORE_URL": "../absent"})
    refused = project.run("release", "stage", "wheelyard-out", "--out", "../staged", expect=1)
    assert "results from the shared store" in refused.output


@pytest.mark.slow
def test_a_fresh_machine_compiles_only_what_changed_even_after_a_build_that_failed(pebble, tmp_path):
    project = (
        pebble().write("pebble/more.c", "syntax error").edit("setup.py", "c.c'", "c.c', 'pebble/more.c'")
    )
    project.settings('store = { url = "../store", write = true }').run("build", expect=1)
    ran = project.write("pebble/more.c", "int more;").run(
        "build", env={"WHEELYARD_CACHE_DIR": str(tmp_path / "b")}
    )
    assert "compiler cache: 1 hits, 1 misses" in ran.log("wheel")


@pytest.mark.slow
def test_the_plan_gives_a_stored_target_no_job_and_merge_still_proves_it(stored, tmp_path):
    project, _, fresh = stored

    def plan():
        shutil.rmtree(tmp_path / "jobs", ignore_errors=True)
        return json.loads(project.run("ci", "plan", "--stored", "../jobs", env=fresh).output)

    assert len(plan()["tests"]) == 2
    shutil.copy(project.folder / "wheelyard-out/timings.json", tmp_path)
    for shard in ("1/2", "2/2"):
        project.run(
            "test", "--shard", shard, "--timings", "../timings.json", env={"WHEELYARD_STORE_WRITE": "1"}
        )
    planned = plan()
    assert (planned["builds"], planned["tests"], planned["stored"]) == ([], [], planned["targets"])
    merged = project.run("merge", "../jobs", "--expect", planned["targets"], "--out", "../merged")
    assert merged.target["outcome"] == "proven"
