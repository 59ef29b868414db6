"""felloe.load_safetensors, on files that the format's own library wrote and on damaged ones."""

import json
import struct

import numpy as np
import pytest

import felloe
from felloe import errors

safetensors_numpy = pytest.importorskip("safetensors.numpy")
pytestmark = pytest.mark.needs("filesystem")

WIDENED = {
    "uint8": "int32",
    "int8": "int32",
    "uint16": "int32",
    "int16": "int32",
    "uint32": "int64",
    "float16": "float32",
}


def random_arrays(seed):
    random, arrays = np.random.default_rng(seed), {}
    for dtype in map(np.dtype, [*WIDENED, "bool", "int32", "int64", "float32", "float64"]):
        shape = random.integers(0, 5, random.integers(0, 4))
        bits = random.integers(
            0, 2 if dtype.kind == "b" else 256, int(np.prod(shape)) * dtype.itemsize, "uint8"
        )
        arrays[f"läyer.{dtype}"] = bits.view(dtype).reshape(shape)
    return arrays


def file_with(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_files_of_every_dtype_load(tmp_path, device):
    for seed in range(20 if device.startswith("cpu") else 1):
        arrays = random_arrays(seed) | {"every half": np.arange(0, 65536, 7, "uint16").view("float16")}
        safetensors_numpy.save_file(arrays, tmp_path / "model", metadata={"format": "np"})
        loaded = felloe.load_safetensors(tmp_path / "model", device)
        assert loaded.keys() == arrays.keys()
        for name, array in arrays.items():
            expected = array.astype(WIDENED.get(array.dtype.name, array.dtype))
            np.testing.assert_array_equal(loaded[name].numpy(), expected, strict=True)


def test_bfloat16_is_widened(tmp_path):
    values = np.array([1.0, -2.5, np.inf, 2.0**-133], "float32")
    (tmp_path / "model").write_bytes(
        file_with({"w": entry("BF16", [2, 2], [0, 8])}, values.view("uint16")[1::2].tobytes())
    )
    assert felloe.load_safetensors(tmp_path / "model")["w"].tolist() == values.reshape(2, 2).tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "header would have"),
        (b"version https://git-lfs.github.com/spec/v1", "header would have"),
        (file_with(b"{"), "not JSON"),
        (file_with(b"[" * 100_000), "not JSON"),
        (file_with([]), "not a JSON object"),
        (file_with(b'{"a": 1, "a": 2}'), "repeats a name"),
        (file_with({"a": 1}), "has no dtype"),
        (file_with({"a": entry(shape=[-1])}), "malformed"),
        (file_with({"a": entry(shape=[True])}), "malformed"),
        (file_with({"a": entry(shape=[2**40])}, bytes(4)), "does not fit shape"),
        (file_with({"a": entry(shape=[0, 2**59, 2**59], offsets=[0, 0])}), "does not fit shape"),
        (file_with({"a": entry(), "b": entry()}, bytes(4)), "overlaps"),
        (file_with({"a": entry()}, bytes(3)), "need 4 bytes, but it has 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_data_loss(content, message, tmp_path):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(errors.DataLossError, match=f"model.*{message}.*save it again"):
        felloe.load_safetensors(tmp_path / "model")


def test_an_unsupported_dtype_is_named(tmp_path):
    (tmp_path / "model").write_bytes(file_with({"w": entry("F8_E4M3", [4])}, bytes(4)))
    with pytest.raises(errors.UnimplementedError, match="'w' has dtype F8_E4M3"):
        felloe.load_safetensors(tmp_path / "model")


def test_fuzzed_headers_load_or_are_refused(tmp_path):
    content, random, refused = safetensors_numpy.save(random_arrays(1)), np.random.default_rng(0), 0
    for _ in range(600):
        mutant = bytearray(content)
        for at in random.integers(0, 8 + content[0] + 256 * content[1], random.integers(1, 3)):
            mutant[at] = random.choice(list(b'0129-.e,:"[]{}\xff\0'))
        (tmp_path / "model").write_bytes(mutant)
        try:
            assert len(felloe.load_safetensors(tmp_path / "model")) == 11
        except (errors.DataLossError, errors.UnimplementedError):
            refused += 1
    assert 400 < refused < 600
