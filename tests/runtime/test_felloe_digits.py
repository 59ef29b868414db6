import importlib.util
from pathlib import Path

import numpy as np
import pytest

import felloe

EXAMPLE = Path(__file__).parents[2] / "runtime" / "examples" / "train_digits.py"


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("train_digits", EXAMPLE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("devices", ["cpu:0", "cpu:0,cpu:1", pytest.param("gpu:0", marks=pytest.mark.gpu)])
def test_the_classifier_reaches_95_percent(example, devices, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["train_digits.py", "--devices", devices])
    with felloe.Context():
        example.main()
    assert float(capsys.readouterr().out.split()[-1]) >= 0.95


def test_two_devices_give_the_gradients_of_one(example):
    images, _, labels, _ = example.load_data()
    parameters = example.initial_parameters()
    expected = example.gradients(parameters, images, labels, len(labels))
    with felloe.Context():
        replicas = example.Replicas(["cpu:0", "cpu:1"], images, labels)
        reduced = replicas.gradients([replicas.device.replicate(parameter) for parameter in parameters])
    for whole, shared in zip(expected, reduced, strict=True):
        first, second = (component.numpy() for component in shared.unpack())
        assert np.abs(first).max() > 1e-3
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose(first, whole.numpy(), atol=1e-6)
