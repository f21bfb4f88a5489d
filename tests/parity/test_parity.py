"""kvsift against NVIDIA kvpress 0.5.5 on a tiny random Llama. make_parity.py writes the model and the cases."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest

TOLERANCE = 2e-3  # Relative L2 error of a row of logits.
CASES = sorted((Path(__file__).parent / "cases").glob("*.json"))
assert CASES


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_same_entries_and_logits_as_kvpress(kvsift, path):
    assert_parity(kvsift, kvsift.tiny, path)


@pytest.fixture(scope="module")
def split_qwen2(kvsift, tmp_path_factory):
    """The same network with kvpress's order of channels, which llama.cpp rotates in halves, and in several files."""
    reader = gguf.GGUFReader(kvsift.tiny)
    folder = tmp_path_factory.mktemp("split")
    writer = gguf.GGUFWriter(folder / "model.gguf", "qwen2", split_max_tensors=7)
    writer.add_tokenizer_model("none")
    for name, field in reader.fields.items():
        if name.startswith("llama."):
            writer.add_key_value(name.replace("llama", "qwen2"), field.contents(), field.types[0])
    for tensor in reader.tensors:
        weight = np.array(tensor.data)
        if tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
            weight = weight.reshape(-1, 16, 2, 128).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(tensor.name, weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return min(folder.iterdir())


@pytest.mark.parametrize(
    "name", ["expectedattention", "expectedattentionstats", "qfilter", "think", "criticalkv", "kvzip_plus", "restorekv"]
)
def test_another_architecture_in_split_files(kvsift, split_qwen2, name):
    assert_parity(kvsift, split_qwen2, Path(__file__).parent / f"cases/{name}.json")


def assert_parity(kvsift, model, path):
    case = json.loads(path.read_text())
    tokens = case["tokens"]
    exact = ["--compat", "kvpress", "--chunk", 0, "-ctk", "f32", "-ctv", "f32"]
    command = ["trace", "-m", model, "--tokens", "-", "--method", case["method"], *case["args"], *exact]
    got = kvsift.json(*command, input=json.dumps(tokens), cwd=Path(__file__).parent)

    assert got["kept"] == case["kept"]
    first = len(tokens["context"]) + len(tokens.get("question", []))
    decoded = list(range(first, first + len(tokens["continuation"])))
    assert got["kept_final"] == case.get("kept_final", [[head + decoded for head in layer] for layer in case["kept"]])
    expected = np.array(case["logits"])
    assert (np.linalg.norm(got["logits"] - expected, axis=1) / np.linalg.norm(expected, axis=1)).max() <= TOLERANCE
