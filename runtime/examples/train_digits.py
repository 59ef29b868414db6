"""Trains a small classifier on scikit-learn's digits, on one device or data-parallel over several.

    python train_digits.py --devices cpu:0,cpu:1 --save DIR

saves the model as DIR/digits.graph and the held-out images as DIR/images.npy, which predict.c reads.
With --workers HOST:PORT,HOST:PORT it trains on those workers' devices instead.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import felloe

Parameters = list[felloe.Tensor]
PIXELS, HIDDEN, CLASSES = 64, 64, 10
STEPS, LEARNING_RATE, MOMENTUM = 200, 0.2, 0.9


def load_data() -> list[Any]:
    """Training images, held-out images, training labels, held-out labels."""
    images, labels = load_digits(return_X_y=True)
    return list(
        train_test_split(
            (images / 16).astype("float32"), labels, test_size=0.25, random_state=0, stratify=labels
        )
    )


def initial_parameters() -> Parameters:
    random = np.random.default_rng(0)
    arrays = []
    for inputs, outputs in ((PIXELS, HIDDEN), (HIDDEN, CLASSES)):
        arrays += [random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)), np.zeros(outputs)]
    return [felloe.tensor(array, felloe.float32) for array in arrays]


def logits(parameters: Parameters, images: felloe.Tensor) -> felloe.Tensor:
    w1, b1, w2, b2 = parameters
    return felloe.relu(images @ w1 + b1) @ w2 + b2


@felloe.function
def gradients(parameters: Parameters, images: felloe.Tensor, labels: felloe.Tensor, total: int) -> Any:
    """These images' share of the gradient of the mean loss over `total` images."""
    is_label = labels[:, None] == range(CLASSES)
    with felloe.GradientTape() as tape:
        tape.watch(parameters)
        loss = -felloe.sum(felloe.log_softmax(logits(parameters, images)) * is_label) / total
    return tape.gradient(loss, parameters)


class Replicas:
    """The training set, split among devices."""

    def __init__(self, devices: list[str], images: Any, labels: Any) -> None:
        self.device = felloe.ParallelDevice(devices)
        self.images = self.device.pack(np.array_split(images, len(devices)))
        self.labels = self.device.pack(np.array_split(labels, len(devices)))
        self.total = len(labels)

    def gradients(self, parameters: list[felloe.ParallelTensor]) -> list[felloe.ParallelTensor]:
        shares = self.device.run(gradients, parameters, self.images, self.labels, self.total)
        return [self.device.all_reduce_sum(share) for share in shares]


def train(replicas: Replicas) -> Parameters:
    parameters = [replicas.device.replicate(parameter) for parameter in initial_parameters()]
    velocities = [0 * parameter for parameter in parameters]
    for _ in range(STEPS):
        velocities = [
            MOMENTUM * v + g for v, g in zip(velocities, replicas.gradients(parameters), strict=True)
        ]
        parameters = [p - LEARNING_RATE * v for p, v in zip(parameters, velocities, strict=True)]
    return [parameter.unpack()[0] for parameter in parameters]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--devices", default="cpu:0", help="comma-separated (default: %(default)s)")
    parser.add_argument("--workers", default="", help="comma-separated; their token is in FELLOE_TOKEN")
    parser.add_argument("--save", type=Path, metavar="DIR")
    options = parser.parse_args()

    train_images, test_images, train_labels, test_labels = load_data()
    with felloe.Context(options.workers):
        remote = [device.name for device in felloe.devices() if device.startswith("/job:worker")]
        trained = train(Replicas(remote or options.devices.split(","), train_images, train_labels))
        parameters = [parameter.to("cpu") for parameter in trained]
    predict = felloe.function(lambda images: felloe.argmax(logits(parameters, images), axis=1))
    images = felloe.tensor(test_images)
    print(f"held-out accuracy: {felloe.mean(predict(images) == test_labels):.3f}")
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        predict.graph(felloe.Input(felloe.float32, (None, PIXELS))).save(options.save / "digits.graph")
        felloe.save(options.save / "images.npy", images)
        felloe.save(options.save / "predictions.npy", predict(images))


if __name__ == "__main__":
    main()
