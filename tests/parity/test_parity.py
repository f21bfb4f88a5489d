"""kvsift against NVIDIA kvpress 0.5.5 on a tiny random Llama. make_parity.py writes the model and the cases."""

import json
from pathlib import Path

import numpy as np
import pytest

TOLERANCE = 2e-3  # Relative L2 error of a row of logits.
CASES = sorted((Path(__file__).parent / "cases").glob("*.json"))
assert CASES


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_same_entries_and_logits_as_kvpress(kvsift, path):
    case = json.loads(path.read_text())
    tokens = case["tokens"]
    exact = ["--compat", "kvpress", "--chunk", 0, "-ctk", "f32", "-ctv", "f32"]
    command = ["trace", "-m", kvsift.tiny, "--tokens", "-", "--method", case["method"], *case["args"], *exact]
    got = kvsift.json(*command, input=json.dumps(tokens), cwd=Path(__file__).parent)

    assert got["kept"] == case["kept"]
    first = len(tokens["context"]) + len(tokens.get("question", []))
    decoded = list(range(first, first + len(tokens["continuation"])))
    assert got["kept_final"] == case.get("kept_final", [[head + decoded for head in layer] for layer in case["kept"]])
    expected = np.array(case["logits"])
    assert (np.linalg.norm(got["logits"] - expected, axis=1) / np.linalg.norm(expected, axis=1)).max() <= TOLERANCE
