"""A second machine is a second cache folder."""

import json
import shutil
import tarfile

import pytest

from release_servers import static_site

# Entries appear in the caches during the build, as another project's do. Then the build fails.
WHILE_ANOTHER_COMPILES = """import os, pathlib, sys
if "bdist_wheel" in sys.argv:
    for name in ("f/f", "cython"):
        folder = pathlib.Path(os.environ["CCACHE_DIR"], name)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ("f" * 38)).write_text("private")
    sys.exit(1)
"""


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


def test_a_failed_build_gives_the_store_its_own_objects_and_no_others(subject, tmp_path, shared_cache):
    project = subject("cythonic")
    project.write("setup.py", (project.folder / "setup.py").read_text() + WHILE_ANOTHER_COMPILES)
    project.settings('store = { url = "../store", write = true }').commit()
    project.run("build", expect=1)
    assert (shared_cache / "ccache/f/f" / ("f" * 38)).exists()
    archives = [blob for blob in (tmp_path / "store").glob("*/blobs/*") if tarfile.is_tarfile(blob)]
    names = []
    for blob in archives:
        with tarfile.open(blob) as archive:
            names += [name for name in archive.getnames() if not name.startswith("cythonic")]
    # A manifest and an object of ccache's, and Cython's output.
    assert sorted(name.startswith("cython/") for name in names) == [False, False, True]
    assert not [name for name in names if "f" * 38 in name]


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
