"""`wheelyard init`, then `wheelyard run`, on source distributions from PyPI that nobody here wrote."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

# The sdists of the two PyTorch extensions have no tests.
ASSIGNMENT_TEST = """
import torch
from torch_linear_assignment import _backend, batch_linear_assignment


def test_cheapest_assignment():
    assert _backend.has_cuda()
    assert batch_linear_assignment(torch.tensor([[[4.0, 1.0], [2.0, 9.0]]])).tolist() == [[1, 0]]
"""
SCATTER_TEST = """
import pytest
import torch
from torch_scatter import scatter_max


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_maximum_of_each_group(device):
    values, groups = torch.tensor([1.0, 5.0, 3.0], device=device), torch.tensor([0, 0, 1], device=device)
    maxima, positions = scatter_max(values, groups)
    assert (maxima.tolist(), positions.tolist()) == ([5.0, 3.0], [1, 2])
"""
# Every source file is still compiled once.
LEAST_COMPILING = {
    "WHEELYARD_ARCHS": "sm_80",
    "WHEELYARD_BUILD_ENV": '{FORCE_ONLY_CUDA = "1"}',
    "WHEELYARD_BUILD_FLAGS": '{"*" = ["-O0"]}',
}


def fetch(requirement, folder):
    """Unpack the sdist. pip would run its build backend to do so."""
    index = ["--index-url", os.environ["PIP_INDEX_URL"]] if "PIP_INDEX_URL" in os.environ else []
    command = [sys.executable, "-m", "unearth", "--no-binary", "--download", folder, *index, requirement]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (archive,) = folder.glob("*.tar.gz")
    subprocess.run(
        ["tar", "--extract", "--no-same-owner", "--file", archive, "--directory", folder], check=True
    )
    return folder / archive.name.removesuffix(".tar.gz")


def init_and_run(project, selection, **variables):
    variables["WHEELYARD_TEST_NETWORK"] = "false"  # some suites reach for public servers
    for words in (["init"], ["run", "--engine", "docker", "--with", selection]):
        command = [sys.executable, "-m", "wheelyard", *words]
        subprocess.run(command, cwd=project, env=os.environ | variables, stdin=subprocess.DEVNULL, check=True)
    report = json.loads((project / "wheelyard-out/report.json").read_text())
    (target,) = report["targets"]
    assert target["audit"]["findings"] == [] and "manylinux" in target["wheel"]
    return target, Counter(test["outcome"] for test in report["tests"])


@pytest.mark.parametrize(
    ("requirement", "least_passed"),
    [("cftime==1.6.7", 2600), ("contourpy==1.3.3", 26), ("levenshtein==0.28.0", 12)],
)
def test_cpu_project(docker_client, tmp_path, requirement, least_passed):
    target, outcomes = init_and_run(fetch(requirement, tmp_path), "py311")
    assert target["outcome"] == "proven" and outcomes["passed"] >= least_passed


def test_openmp_and_tests_inside_the_package(docker_client, tmp_path):
    # test_mypy finds that the project's own stubs lack a decorator which current mypy demands.
    project = fetch("pykdtree==1.4.3", tmp_path)
    (project / "pytest.ini").write_text('[pytest]\naddopts = -k "not test_mypy"\n')
    target, outcomes = init_and_run(project, "py311")
    assert target["outcome"] == "proven" and outcomes["passed"] == 17
    assert any(
        library["bundled"] and "libgomp" in library["path"] for library in target["audit"]["libraries"]
    )


@pytest.mark.parametrize(
    ("requirement", "test", "libraries_with_kernels"),
    [("torch-linear-assignment==0.0.6", ASSIGNMENT_TEST, 1), ("torch-scatter==2.1.2", SCATTER_TEST, 3)],
    ids=["torch-linear-assignment", "torch-scatter"],
)
def test_pytorch_extension(docker_client, tmp_path, requirement, test, libraries_with_kernels):
    project = fetch(requirement, tmp_path)
    (project / "test").mkdir()
    (project / "test/test_extension.py").write_text(test)
    target, outcomes = init_and_run(project, "py311,cuda13", CUDA_VISIBLE_DEVICES="", **LEAST_COMPILING)
    assert target["outcome"] == "not-device-tested" and outcomes["passed"] == 1
    audit = target["audit"]
    assert sum(library["archs"] == ["sm_80"] for library in audit["libraries"]) == libraries_with_kernels
    assert {need["provider"] for need in audit["needs"] if need["source"] == "external"} == {"torch"}
    assert not any(library["bundled"] for library in audit["libraries"])
