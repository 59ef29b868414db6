"""The commands that run steps, through the real command line, on the fake engine."""

import pytest


def test_build_then_test_in_shards_then_merge_is_a_proof(demo):
    built = demo.run("build", "--out", "../built")
    assert built.target["outcome"] == "built"
    for shard in "12":
        ran = demo.run("test", "--from", "../built", "--shard", f"{shard}/2", "--out", f"../shard{shard}")
        assert (ran.target["outcome"], ran.target["sha256"]) == ("partial", built.target["sha256"])
        assert "build.run" not in demo.programs.started
    merged = demo.run("merge", "../shard1", "../shard2", "--out", "../merged")
    assert (merged.target["outcome"], len(merged.report["tests"])) == ("proven", 2)


def test_a_wheel_that_was_changed_after_its_build_is_not_tested(demo):
    wheel = demo.run("build", "--out", "../built").wheel
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    assert "its SHA-256 differs" in demo.run("test", "--from", "../built", expect=1).output


def test_image_makes_both_images_and_runs_no_program(demo):
    ran = demo.run("image")
    assert (list(ran.target["images"].values()), demo.programs.started) == (demo.programs.images_made, [])
    assert list(ran.target["images"]) == ["toolchain", "test"]


def test_arguments_for_pytest_make_the_run_partial(demo):
    ran = demo.run("run", "--", "-k", "answer")
    assert (ran.target["outcome"], len(ran.report["tests"])) == ("partial", 1)


@pytest.mark.parametrize(
    ("file", "text", "claim"),
    [
        ("tests/test_bad.py", "def test_bad():\n    assert 1 == 2\n", "suite"),
        ("demo/__init__.py", "import pytest\nANSWER = 42\n", "stands-alone"),
    ],
)
def test_a_failed_claim_exits_1_with_a_command_that_reproduces_it(demo, file, text, claim):
    ran = demo.write(file, text).run(expect=1)
    assert [name for name, status in ran.claims.items() if status == "failed"] == [claim]
    assert "wheelyard test --with" in ran.output


def test_a_failed_build_shows_the_compilers_error(demo):
    demo.programs.failing["build.run"] = "a.c:1:2: error: no answer"
    ran = demo.run(expect=1)
    assert ("a.c:1:2: error: no answer" in ran.output, ran.claims["source"]) == (True, "not-shown")


def test_cache_counts_and_prunes_what_the_engine_keeps(demo):
    demo.run("build")
    assert "environments and files of sandboxes" in demo.run("cache").output
    demo.run("cache", "prune")
    assert list(demo.cache.glob("engine/trees/*/tree")) and list(demo.cache.glob("engine/blobs/*/*"))
    demo.run("cache", "prune", "--days", "0")
    assert not list(demo.cache.glob("engine/*/[!.]*"))
    assert demo.run("build").ran == ["sdist", "wheel", "repair", "audit"]
