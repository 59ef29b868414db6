"""Saves the sentence encoder all-MiniLM-L6-v2 as one graph for any batch size and length.

    python minilm.py DIR

downloads the published weights from huggingface.co, and writes to DIR:

    minilm.graph       token ids and an attention mask -> an embedding of length 1 for each row
    classifier.graph   one training step of a classifier on those embeddings, with its weights as state
    ids.npy, mask.npy, labels.npy    a few labelled sentences

embed.c and finetune.c run these without Python. This script needs huggingface_hub and "tokenizers<1".
"""

import argparse
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import felloe
from felloe import Tensor

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LEARNING_RATE, MOMENTUM = 1.0, 0.9

# The label of a sentence is the position of its topic.
TOPICS = {
    "cooking": [
        "Simmer the onions in butter until they are soft.",
        "This bread needs another hour to rise.",
        "Add salt, pepper and a squeeze of lemon to the soup.",
        "Roast the vegetables in a hot oven.",
    ],
    "weather": [
        "Heavy rain is expected along the coast tonight.",
        "Tomorrow will be sunny, with a light breeze.",
        "A cold front is bringing snow to the hills.",
        "The fog should lift by noon.",
    ],
    "programming": [
        "The compiler reports a type error in this function.",
        "Run the unit tests before you merge the branch.",
        "This loop allocates memory on every iteration.",
        "The database query returns duplicate rows.",
    ],
}


@dataclass(eq=False)
class Encoder:
    """A BERT encoder, followed by a mean over the tokens."""

    weights: dict[str, Tensor]
    config: dict[str, Any]

    @classmethod
    def load(cls, directory: Path) -> "Encoder":
        config = json.loads((directory / "config.json").read_text())
        return cls(felloe.load_safetensors(directory / "model.safetensors"), config)

    def linear(self, name: str, x: Tensor) -> Tensor:
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def normalize(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return felloe.layer_norm(x, weight, bias, epsilon=self.config["layer_norm_eps"])

    def attend(self, name: str, x: Tensor, mask_bias: Tensor) -> Tensor:
        batch, length, width = x.shape
        heads = self.config["num_attention_heads"]

        def project(part: str) -> Tensor:
            split = self.linear(f"{name}.{part}", x).reshape(batch, length, heads, width // heads)
            return felloe.permute_dims(split, (0, 2, 1, 3))

        query, key, value = project("query"), project("key"), project("value")
        attention = felloe.softmax(query @ key.mT / math.sqrt(width // heads) + mask_bias)
        return felloe.permute_dims(attention @ value, (0, 2, 1, 3)).reshape(batch, length, width)

    def layer(self, name: str, x: Tensor, mask_bias: Tensor) -> Tensor:
        attended = self.attend(f"{name}.attention.self", x, mask_bias)
        x = x + self.linear(f"{name}.attention.output.dense", attended)
        x = self.normalize(f"{name}.attention.output.LayerNorm", x)
        hidden = felloe.gelu(self.linear(f"{name}.intermediate.dense", x))
        return self.normalize(f"{name}.output.LayerNorm", x + self.linear(f"{name}.output.dense", hidden))

    def __call__(self, ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        x = self.weights["embeddings.word_embeddings.weight"][ids]
        x = x + self.weights["embeddings.token_type_embeddings.weight"][0]
        x = x + self.weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
        x = self.normalize("embeddings.LayerNorm", x)
        keep = mask.astype(x.dtype)
        mask_bias = ((1 - keep) * -1e9)[:, None, None, :]
        for number in range(self.config["num_hidden_layers"]):
            x = self.layer(f"encoder.layer.{number}", x, mask_bias)
        mean = felloe.sum(x * keep[:, :, None], axis=1) / felloe.sum(keep, axis=1, keepdims=True)
        return {"embeddings": mean / felloe.sqrt(felloe.sum(mean * mean, axis=1, keepdims=True))}

    def graph(self) -> felloe.Graph:
        tokens = felloe.Input(felloe.int64, ("batch", "length"))
        return felloe.function(self).graph(tokens, tokens)


def training_step(
    embeddings: Tensor, labels: Tensor, parameters: dict[str, Tensor], velocity: dict[str, Tensor]
) -> dict[str, Any]:
    """Take one step of gradient descent with momentum, on a linear classifier's cross-entropy."""
    with felloe.GradientTape() as tape:
        tape.watch(parameters)
        scores = felloe.log_softmax(embeddings @ parameters["weight"] + parameters["bias"])
        loss = -felloe.mean(felloe.take_along_axis(scores, labels[:, None]))
    gradients = tape.gradient(loss, parameters)
    velocity = {name: MOMENTUM * velocity[name] + gradients[name] for name in parameters}
    parameters = {name: parameters[name] - LEARNING_RATE * velocity[name] for name in parameters}
    return {"loss": loss, "parameters": parameters, "velocity": velocity}


def classifier_graph(width: int, classes: int) -> felloe.Graph:
    """Return the training step as a graph from embeddings and labels to the loss."""
    zeros = {
        "weight": felloe.zeros((width, classes), felloe.float32),
        "bias": felloe.zeros(classes, felloe.float32),
    }
    embeddings, labels = (
        felloe.Input(felloe.float32, ("batch", width)),
        felloe.Input(felloe.int64, ("batch",)),
    )
    step = felloe.function(training_step).graph(embeddings, labels, zeros, zeros)
    return step.with_state(parameters=zeros, velocity=zeros)


def download() -> Path:
    """Return the directory of the published model's files."""
    from huggingface_hub import hf_hub_download

    paths = [hf_hub_download(MODEL, name) for name in ("config.json", "tokenizer.json", "model.safetensors")]
    return Path(paths[0]).parent


def tokenize(directory: Path, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Return the token ids and the attention mask, padded to the longest sentence."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(list(sentences))
    return felloe.tensor([row.ids for row in rows]), felloe.tensor([row.attention_mask for row in rows])


def save_graphs(encoder: Encoder, classes: int, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    encoder.graph().save(out / "minilm.graph")
    classifier_graph(encoder.config["hidden_size"], classes).save(out / "classifier.graph")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, metavar="DIR")
    parser.add_argument("--model", type=Path, metavar="DIR", help="use the model's files in this directory")
    options = parser.parse_args()

    directory = options.model or download()
    save_graphs(Encoder.load(directory), len(TOPICS), options.out)
    ids, mask = tokenize(directory, [sentence for group in TOPICS.values() for sentence in group])
    felloe.save(options.out / "ids.npy", ids)
    felloe.save(options.out / "mask.npy", mask)
    felloe.save(
        options.out / "labels.npy", [label for label, group in enumerate(TOPICS.values()) for _ in group]
    )


if __name__ == "__main__":
    main()
