"""felloe's graphs on one thread: beside NumPy, beside its own eager calls, and beside ONNX Runtime.

Prints a Markdown table. Both inference engines get a NumPy array and give one back.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

# This comes first, as it holds the libraries to one thread.
from felloe_table import MILLION, best_times, chain, floats, regression_step

# isort: split
import numpy as np
import onnx
import onnxruntime

import felloe

LAYER_WIDTHS = (784, 256, 128, 10)
ROUNDS = 25


class Comparison(NamedTuple):
    name: str
    graph: Callable[[], Any]
    peer_name: str
    peer: Callable[[], Any]
    # The graph's speed over the peer's should reach this.
    target: float


def chain_beside_numpy() -> Iterator[Comparison]:
    arrays = floats(MILLION), floats(MILLION)
    traced = partial(felloe.function(chain), *map(felloe.tensor, arrays))
    yield Comparison("ten elementwise ops, size 1,000,000", traced, "NumPy", partial(chain, *arrays), 3)


def traced_beside_eager() -> Iterator[Comparison]:
    programs: list[tuple[str, Callable[..., Any], list[tuple[int, ...]]]] = []
    for size in (4, 10_000, MILLION):
        programs.append((f"one op, size {size:,}", lambda x, y: x + y, [(size,)] * 2))
        programs.append((f"three ops, size {size:,}", lambda x, y: felloe.tanh(x * 0.5 + y), [(size,)] * 2))
        programs.append((f"ten ops, size {size:,}", chain, [(size,)] * 2))
    for batch, width in ((16, 48), (256, 384)):
        shapes = [(batch, width), (batch, 8), (width, width), (width, 8)]
        programs.append((f"training step, {batch} x {width}", lambda *xs: regression_step(*xs)[0], shapes))
    for name, program, shapes in programs:
        tensors = [felloe.tensor(floats(*shape)) for shape in shapes]
        yield Comparison(
            name, partial(felloe.function(program), *tensors), "eager", partial(program, *tensors), 1
        )


def onnx_session(layers: list[tuple[Any, Any]]) -> Any:
    nodes, weights, value = [], [], "images"
    for number, (matrix, bias) in enumerate(layers):
        weights += [
            onnx.numpy_helper.from_array(matrix, f"w{number}"),
            onnx.numpy_helper.from_array(bias, f"b{number}"),
        ]
        nodes.append(onnx.helper.make_node("Gemm", [value, f"w{number}", f"b{number}"], [f"z{number}"]))
        value = f"a{number}"
        nodes.append(
            onnx.helper.make_node("Softmax" if number == len(layers) - 1 else "Relu", [f"z{number}"], [value])
        )
    images, scores = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])
        for name, width in (("images", LAYER_WIDTHS[0]), (value, LAYER_WIDTHS[-1]))
    )
    graph = onnx.helper.make_graph(nodes, "mlp", [images], [scores], weights)
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def saved_graph(layers: list[tuple[Any, Any]]) -> felloe.Graph:
    def classify(images: felloe.Tensor) -> felloe.Tensor:
        for matrix, bias in layers[:-1]:
            images = felloe.relu(images @ matrix + bias)
        return felloe.softmax(images @ layers[-1][0] + layers[-1][1])

    graph = felloe.function(classify).graph(felloe.Input(felloe.float32, (None, LAYER_WIDTHS[0])))
    return felloe.Graph.from_bytes(graph.to_bytes())


def mlp_beside_onnx_runtime() -> Iterator[Comparison]:
    layers = [
        (floats(rows, columns) / rows**0.5, floats(columns))
        for rows, columns in itertools.pairwise(LAYER_WIDTHS)
    ]
    graph, session = saved_graph(layers), onnx_session(layers)
    for batch in (1, 256):
        images = floats(batch, LAYER_WIDTHS[0])
        yield Comparison(
            f"MLP {'-'.join(map(str, LAYER_WIDTHS))}, batch {batch}",
            lambda images=images: graph(felloe.from_dlpack(images)).numpy(),
            "ONNX Runtime",
            lambda images=images: session.run(None, {"images": images})[0],
            1,
        )


def main() -> None:
    print("| work | graph | peer | its time | the graph's speed | target |\n" + "|---" * 6 + "|")
    for each in itertools.chain(chain_beside_numpy(), mlp_beside_onnx_runtime(), traced_beside_eager()):
        np.testing.assert_allclose(np.asarray(each.graph()), np.asarray(each.peer()), rtol=1e-3, atol=1e-4)
        ours, theirs = best_times([each.graph, each.peer], ROUNDS)
        cells = [each.name, f"{ours * 1e6:,.1f} us", each.peer_name, f"{theirs * 1e6:,.1f} us"]
        print(f"| {' | '.join(cells)} | {theirs / ours:.2f} x | {each.target} x |")
    versions = f"NumPy {np.__version__}, ONNX Runtime {onnxruntime.__version__}"
    print(f"\n- The best of {ROUNDS} turns, in CPU time; {versions}")


if __name__ == "__main__":
    main()
