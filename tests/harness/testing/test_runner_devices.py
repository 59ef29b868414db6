import pytest

from runner_suites import Suite
from wheelyard.inside.wheelyard_runner import devices
from wheelyard.inside.wheelyard_runner.identity import matches


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("3, 1,3", ["3", "1"]),
        ("0,-1,2", ["0"]),
        ("GPU-8f6e-11,MIG-GPU-8f6e/1/0", ["GPU-8f6e-11", "MIG-GPU-8f6e/1/0"]),
    ],
)
def test_device_lists_are_read_as_the_drivers_read_them(text, expected):
    assert devices.parse_devices(text) == expected


def test_the_caller_s_list_wins_over_what_is_present(monkeypatch):
    monkeypatch.setattr(devices, "_present", {"cuda": 0, "rocm": 4}.get)
    assert devices.visible_devices({}) == ("rocm", ["0", "1", "2", "3"])
    assert devices.visible_devices({"ROCR_VISIBLE_DEVICES": ""}) == (None, [])
    assert devices.visible_devices({"ROCR_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "0"}) == (
        "rocm",
        ["2"],
    )
    narrowed = {"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}
    assert devices.visible_devices(narrowed) == ("rocm", ["3"])


def test_a_rocm_worker_sees_its_device_as_the_first():
    (environment,) = devices.worker_environments("rocm", ["5"], workers=3, per_device=1)
    assert (environment["ROCR_VISIBLE_DEVICES"], environment["HIP_VISIBLE_DEVICES"]) == ("5", "0")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [(".", True), ("./tests/", True), ("tests/**/test_k*.py", True), ("*/test_k.py", True), ("test", False)],
)
def test_gpu_patterns(pattern, expected):
    assert matches([pattern], ["tests/test_k.py"]) is expected


def test_workers_get_the_caller_s_devices_before_any_import(tmp_path):
    files = {
        "conftest.py": """
            import os
            from witness import ran
            if worker := os.environ.get("PYTEST_XDIST_WORKER"):
                ran(f"{worker} {os.environ['CUDA_VISIBLE_DEVICES']}")
        """,
        "test_a.py": """
            import pytest
            from witness import ran
            @pytest.mark.gpu
            @pytest.mark.parametrize("n", range(2))
            def test_a(n, worker_id): ran(worker_id)
        """,
    }
    suite = Suite(tmp_path, files)
    run = suite.run("-j5", "--workers-per-device=1", "--require-device", CUDA_VISIBLE_DEVICES="7,GPU-abc")
    assert run.code == 0, run
    assert suite.witnessed() == {"gw0 7": 1, "gw1 GPU-abc": 1, "gw0": 1, "gw1": 1}


GPU_SUITE = {
    "test_a.py": """
        import pytest
        def test_cpu(): pass
        @pytest.mark.gpu
        def test_marked(): pytest.skip("driver too old")
    """,
    "kernels/test_named.py": "def test_named(): assert False",
    "kernels/test_eager.py": "raise RuntimeError('no driver')",
}


def test_gpu_tests_are_not_run_without_a_device(tmp_path):
    run = Suite(tmp_path, GPU_SUITE).run("--gpu=kernels", "--", "--strict-markers", "-x")
    assert run.code == 0
    not_run = dict.fromkeys(["test_marked", "test_named", "kernels/test_eager.py"], "not-run")
    assert run.outcomes == {"test_cpu": "passed"} | not_run


def test_paths_are_the_caller_s_when_pytest_s_root_is_elsewhere(tmp_path):
    files = {"sub/pytest.ini": "", "sub/test_a.py": "def test_gpu(): pass\ndef test_cpu(): assert False"}
    run = Suite(tmp_path, files).run("--gpu=sub/test_a.py::test_gpu", "--", "sub")
    assert run.outcomes == {"test_gpu": "not-run", "test_cpu": "failed"}
    assert (run.test("test_cpu")["file"], run.test("test_cpu")["line"]) == ("sub/test_a.py", 2)


@pytest.mark.parametrize(("visible", "reason"), [("", "none is visible"), ("0", "all were skipped")])
def test_require_device(tmp_path, visible, reason):
    run = Suite(tmp_path, GPU_SUITE).run("--require-device", "--", "test_a.py", CUDA_VISIBLE_DEVICES=visible)
    assert run.code == 1
    assert reason in run.report["problems"][0]
