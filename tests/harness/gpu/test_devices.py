import pytest

from scripted_gpus import script_nvidia_smi
from subjects import lay_out
from wheelyard.engines.docker.devices import chosen_devices
from wheelyard.gpu.devices import amd_device_groups, find_gpus, visible_variables


@pytest.fixture
def nvidia(tmp_path, monkeypatch):
    """Lets a test say how many GPUs the driver reports."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return lambda count: script_nvidia_smi(tmp_path / "bin", count)


@pytest.fixture
def amd_root(tmp_path):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {f"{nodes}/{number}/properties": "gfx_target_version 90010\n" for number in range(1, 5)}
    files[f"{nodes}/0/properties"] = "gfx_target_version 0\n"
    return lay_out(tmp_path, {"dev/kfd": "", "dev/dri/renderD128": "", **files})


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, "aaaa bbbb"),
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("7", ""),
        ("1, 0,1", "bbbb aaaa"),
        ("GPU-bb", "bbbb"),
        ("GPU-", ""),
        ("0,7,1", "aaaa"),
        ("MIG-1234", "1234"),
        ("MIG-9999", ""),
    ],
)
def test_the_variable_chooses_among_what_the_driver_reports(nvidia, visible, expected):
    nvidia(2)
    found = find_gpus("cuda", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert [gpu.uuid[4:] for gpu in found] == expected.split()
    requests = chosen_devices(found, by_cdi=False).get("device_requests", [])
    assert [uuid for request in requests for uuid in request.device_ids] == [gpu.uuid for gpu in found]


def test_a_process_on_this_machine_is_shown_the_gpus_as_the_caller_named_them(nvidia):
    nvidia(4)
    granted = {"CUDA_VISIBLE_DEVICES": "3,GPU-bb"}
    assert visible_variables(find_gpus("cuda", granted)) == granted


def test_amd_gpus_come_from_the_kernels_topology_with_numeric_groups(amd_root):
    assert [gpu.arch for gpu in find_gpus("rocm", {}, amd_root)] == ["gfx90a"] * 4
    assert amd_device_groups(amd_root) == [str(amd_root.stat().st_gid)]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ["0", "1", "2", "3"]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
        ({"ROCR_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "0"}, ["2"]),  # Slurm sets both
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}, ["3"]),
    ],
)
def test_a_suite_with_no_variant_gets_the_vendor_whose_hardware_is_there(
    nvidia, amd_root, variables, expected
):
    nvidia(0)
    assert [gpu.selector for gpu in find_gpus("rocm", variables, amd_root)] == expected
