"""Runs the two C programs of the MiniLM example, with made-up weights or with the published ones."""

import importlib.util
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import scipy.stats

import felloe

EXAMPLE = Path(__file__).parents[2] / "runtime" / "examples" / "minilm"
CONFIG = {"hidden_size": 24, "num_attention_heads": 3, "num_hidden_layers": 2, "layer_norm_eps": 1e-12}
VOCABULARY, POSITIONS, INNER_WIDTH = 30, 20, 40

safetensors_numpy = pytest.importorskip("safetensors.numpy")
pytestmark = [
    pytest.mark.needs("filesystem"),
    pytest.mark.skipif("san" in os.environ.get("LD_PRELOAD", ""), reason="zig has no such sanitizer"),
    pytest.mark.skipif(felloe.build_info()["backend"] != "cpu", reason="every build has the same CPU code"),
]


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def made_up_weights():
    width, random = CONFIG["hidden_size"], np.random.default_rng(0)
    tables = {"word": VOCABULARY, "position": POSITIONS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, width) for name, rows in tables.items()}
    parts = {"embeddings.LayerNorm": (width,)}
    for number in range(CONFIG["num_hidden_layers"]):
        layer = {
            f"attention.{name}": (width, width)
            for name in ("self.query", "self.key", "self.value", "output.dense")
        }
        layer |= {"intermediate.dense": (INNER_WIDTH, width), "output.dense": (width, INNER_WIDTH)}
        layer |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
        parts |= {f"encoder.layer.{number}.{name}": shape for name, shape in layer.items()}
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights = {name: random.normal(size=shape) for name, shape in shapes.items()}
    for name in weights:
        if "_embeddings" not in name:
            weights[name] = weights[name] / 8 + name.endswith("LayerNorm.weight")
    return {name: array.astype("float32") for name, array in weights.items()}


def reference_embedding(weights, tokens):
    """Encodes one sentence, with no padding, in NumPy."""

    def affine(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalize(name, x):
        return scipy.stats.zscore(x, axis=1) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    rows = {"word": tokens, "position": np.arange(len(tokens)), "token_type": 0}
    x = sum(weights[f"embeddings.{name}_embeddings.weight"][row].astype(float) for name, row in rows.items())
    x = normalize("embeddings.LayerNorm", x)
    for number in range(CONFIG["num_hidden_layers"]):
        layer = f"encoder.layer.{number}"
        parts = (affine(f"{layer}.attention.self.{name}", x) for name in ("query", "key", "value"))
        heads = zip(*(np.hsplit(part, CONFIG["num_attention_heads"]) for part in parts), strict=True)
        mixed = np.hstack(
            [scipy.special.softmax(q @ k.T / q.shape[1] ** 0.5, axis=1) @ v for q, k, v in heads]
        )
        x = normalize(
            f"{layer}.attention.output.LayerNorm", x + affine(f"{layer}.attention.output.dense", mixed)
        )
        hidden = affine(f"{layer}.intermediate.dense", x)
        x = normalize(
            f"{layer}.output.LayerNorm",
            x + affine(f"{layer}.output.dense", hidden * scipy.special.ndtr(hidden)),
        )
    return x.mean(0) / np.linalg.norm(x.mean(0))


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("minilm", EXAMPLE / "minilm.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Programs:
    """Runs the C programs on the files in one directory."""

    def __init__(self, directory):
        # Zig's C compiler installs as a wheel, so these tests run in images that have no toolchain.
        pytest.importorskip("ziglang")
        compiler = ["env", f"ZIG_GLOBAL_CACHE_DIR={directory}", sys.executable, "-m", "ziglang", "cc"]
        compiler.append("-rtlib=none")  # Building Zig's support library would take several seconds.
        strict = ["-std=c99", "-O1", "-pedantic", "-Wall", "-Wextra", "-Werror"]
        flags = shlex.split(run(sys.executable, "-m", "felloe", "--cflags", "--ldflags"))
        self.embed_program, self.finetune_program = directory / "embed", directory / "finetune"
        for program in (self.embed_program, self.finetune_program):
            run(*compiler, *strict, EXAMPLE / f"{program.name}.c", *flags, "-o", program)

    def embed_command(self, directory, ids, mask):
        np.save(directory / "new_ids.npy", ids)
        np.save(directory / "new_mask.npy", mask)
        files = ("minilm.graph", "new_ids.npy", "new_mask.npy", "embeddings.npy")
        return [self.embed_program, *(directory / name for name in files)]

    def embed(self, directory, ids, mask):
        run(*self.embed_command(directory, ids, mask))
        return np.load(directory / "embeddings.npy")

    def finetune(self, directory, step="classifier.graph"):
        """Returns the losses that were printed, and the trained state."""
        files = ("minilm.graph", "ids.npy", "mask.npy", "labels.npy", step, "trained.graph")
        output = run(self.finetune_program, *(directory / name for name in files))
        losses = [float(line.split()[-1]) for line in output.splitlines()]
        return losses, felloe.load_graph(directory / "trained.graph").state


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return Programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture(scope="module")
def made_up(example, tmp_path_factory):
    directory = tmp_path_factory.mktemp("minilm")
    safetensors_numpy.save_file(made_up_weights(), directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(CONFIG))
    example.save_graphs(example.Encoder.load(directory), 3, directory)
    return directory


def test_one_graph_embeds_any_batch_size_and_length_from_c(programs, made_up):
    random, weights = np.random.default_rng(1), made_up_weights()
    for batch, length in [(1, 1), (1, POSITIONS), (5, 3), (2, 13)]:
        ids, counts = random.integers(0, VOCABULARY, (batch, length)), random.integers(1, length + 1, batch)
        mask = (np.arange(length) < counts[:, None]).astype("int64")
        expected = [reference_embedding(weights, row[:count]) for row, count in zip(ids, counts, strict=True)]
        np.testing.assert_allclose(programs.embed(made_up, ids, mask), expected, atol=1e-5)
    too_long = np.ones((1, POSITIONS + 1), "int64")
    result = subprocess.run(
        programs.embed_command(made_up, too_long, too_long), capture_output=True, text=True
    )
    assert result.returncode == 1 and f"valid only if length <= {POSITIONS}" in result.stderr


def test_training_from_c_gives_what_eager_python_does_and_can_be_resumed(example, programs, made_up):
    labels = np.arange(12) % 3
    ids = np.random.default_rng(2).integers(0, 10, (12, 6)) + 10 * labels[:, None]
    for name, array in {"ids": ids, "mask": np.ones_like(ids), "labels": labels}.items():
        np.save(made_up / f"{name}.npy", array)
    embeddings = felloe.tensor(programs.embed(made_up, ids, np.ones_like(ids)))
    parameters = velocity = {"weight": felloe.zeros((24, 3), "float32"), "bias": felloe.zeros(3, "float32")}
    for start in ("classifier.graph", "trained.graph"):
        losses, state = programs.finetune(made_up, start)
        for _ in range(100):
            loss, parameters, velocity = example.training_step(
                embeddings, felloe.tensor(labels), parameters, velocity
            ).values()
        assert losses[-1] == pytest.approx(loss.item(), abs=2e-4) and losses[-1] < losses[0]
        np.testing.assert_allclose(
            state["parameters.weight"].numpy(), parameters["weight"].numpy(), atol=1e-3
        )


@pytest.mark.skipif(
    not os.environ.get("FELLOE_TEST_DOWNLOADS"), reason="set FELLOE_TEST_DOWNLOADS=1 to download the model"
)
def test_the_published_model(example, programs, tmp_path):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    run(sys.executable, EXAMPLE / "minilm.py", tmp_path)
    unseen = [
        "Whisk the eggs with sugar and flour.",
        "Storms will move east by morning.",
        "Fix the null pointer bug.",
    ]
    ids, mask = (each.numpy() for each in example.tokenize(example.download(), unseen))
    embeddings = programs.embed(tmp_path, ids, mask)

    peer = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    states = peer.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
    sums = (states * mask[:, :, None]).sum(1)
    np.testing.assert_allclose(embeddings, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-5)

    losses, state = programs.finetune(tmp_path)
    assert losses[-1] < 0.05 < losses[0]
    scores = embeddings @ state["parameters.weight"] + state["parameters.bias"]
    assert felloe.argmax(scores, axis=1).tolist() == [0, 1, 2]
