"""all-MiniLM-L6-v2 in felloe beside ONNX Runtime, on one thread and on two. Prints Markdown tables.

felloe runs one saved graph for every shape. Both sides get NumPy arrays and return normalised embeddings,
which are compared before they are timed. The target is at most ONNX Runtime's time at every shape, 0.8 of it
at the largest, and loading that is no slower.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import felloe

sys.path.insert(0, str(Path(__file__).parents[2] / "runtime" / "examples" / "minilm"))
import minilm

SHAPES = [(1, 8), (1, 32), (1, 128), (8, 64), (16, 128)]
TARGET, TARGET_AT_LARGEST = 1.0, 0.8
# ONNX Runtime's idle threads spin for a while, and would take a core from felloe's next turn.
SETTLE_SECONDS = 0.1


def tokens(directory: Path, batch: int, length: int) -> tuple[Any, Any]:
    """Return ids and a mask of this shape. The rows hold different amounts of padding."""
    texts = [f"Spoke {row} is made of oak. " * (1 + (row + length // 12) % 30) for row in range(batch)]
    found = minilm.tokenize(directory, texts)[0].numpy()[:, :length]
    ids = np.pad(found, ((0, 0), (0, length - found.shape[1])))
    return ids, (ids != 0).astype(np.int64)


def open_session(path: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, ids: Any, mask: Any) -> Any:
    states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
    weights = mask.astype(np.float32)
    mean = (states * weights[:, :, None]).sum(1) / weights.sum(1, keepdims=True)
    return mean / np.linalg.norm(mean, axis=1, keepdims=True)


def run_graph(graph: felloe.Graph, ids: Any, mask: Any) -> Any:
    return graph(ids, mask).numpy()


def best_times(works: list[Callable[[], object]], threads: int, rounds: int, calls: int) -> list[float]:
    """Return the least milliseconds for a call of each: CPU time on one thread, and elapsed time on more."""
    clock = time.process_time if threads == 1 else time.perf_counter
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            if threads > 1:
                time.sleep(SETTLE_SECONDS)
            for _ in range(calls):
                start = clock()
                result = work()
                best[index] = min(best[index], (clock() - start) * 1e3)
                del result
    return best


def print_row(name: str, times: list[float], target: float) -> None:
    ratio = times[0] / times[1]
    verdict = "met" if ratio <= target else "missed"
    print(
        f"| {name} | {times[0]:.2f} ms | {times[1]:.2f} ms | {ratio:.2f} | {target}, {verdict} |", flush=True
    )


def compare(directory: Path, graph_path: Path, onnx_path: str, threads: int, rounds: int) -> None:
    felloe.set_thread_count(threads)
    print(f"\n| threads: {threads} | felloe | ONNX Runtime | ratio | target |\n|---|---|---|---|---|")
    loaders = [partial(felloe.load_graph, graph_path), partial(open_session, onnx_path, threads)]
    first = tokens(directory, *SHAPES[0])
    # felloe packs its weights at the first call, and ONNX Runtime when it loads.
    starts = [lambda: run_graph(loaders[0](), *first), lambda: run_session(loaders[1](), *first)]
    print_row("load and first call", best_times(starts, threads, rounds, 1), TARGET)

    graph, session = loaders[0](), loaders[1]()
    for batch, length in SHAPES:
        inputs = tokens(directory, batch, length)
        works = [partial(run_graph, graph, *inputs), partial(run_session, session, *inputs)]
        np.testing.assert_allclose(works[0](), works[1](), atol=1e-5)
        times = best_times(works, threads, rounds, 5 if batch * length <= 128 else 1)
        print_row(
            f"{batch} x {length}", times, TARGET_AT_LARGEST if (batch, length) == SHAPES[-1] else TARGET
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9, help="turns for each library (default: %(default)s)")
    options = parser.parse_args()
    directory = minilm.download()
    onnx_path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        graph_path = Path(folder, "minilm.graph")
        minilm.Encoder.load(directory).graph().save(graph_path)
        for threads in options.threads:
            compare(directory, graph_path, onnx_path, threads, options.rounds)
    print(f"\n- ONNX Runtime {onnxruntime.__version__}; loops: {felloe.build_info()['cpu_instruction_set']}")


if __name__ == "__main__":
    main()
