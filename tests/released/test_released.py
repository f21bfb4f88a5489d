"""What each release did, and the files that it wrote. record.py made the samples: never write them again."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from record import BABBLER, EVAL, QUESTION, TEXT, WORDS, run, summary, trace

import kvsift as library

SAMPLES = Path(__file__).parent / "0.1.0"
METHODS = dict(np.load(SAMPLES / "methods.npz"))
RESULTS = json.loads((SAMPLES / "results.json").read_text())


@pytest.mark.parametrize(
    "index", range(len(METHODS["cases"])), ids=["-".join(case.split()[:2]) for case in METHODS["cases"]]
)
def test_a_method_keeps_the_same_entries(kvsift, index):
    result = trace(kvsift.path, json.loads(METHODS["cases"][index].split(" ", 2)[2]))
    assert result.returncode == 0, result.stderr
    kept, logits = summary(json.loads(result.stdout))
    assert np.array_equal(kept, METHODS["kept"][index])
    expected = METHODS["logits"][index]
    assert (np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)).max() <= 1e-4


def test_a_document_answers(kvsift):
    result = run(kvsift.path, "ask", "-m", BABBLER, "--cache", SAMPLES / "document.kvs", "-q", QUESTION, *WORDS)
    assert result.stdout == RESULTS["document"], result.stderr


def test_a_conversation_goes_on_without_reading_again(kvsift):
    lines = f"/load {SAMPLES / 'conversation.kvs'}\n{QUESTION}\n/stats\n"
    result = run(kvsift.path, "chat", "-m", BABBLER, *WORDS, input=lines)
    assert result.stdout == RESULTS["conversation"], result.stderr
    read, reused = map(int, re.search(r"read (\d+) tokens and reused (\d+)", result.stderr).groups())
    assert read < 30 < 200 < reused


def test_a_session_goes_on():
    session = library.Session.load(library.Model(BABBLER, threads=1), SAMPLES / "session.kvs")
    assert list(session.generate(max_tokens=8, temperature=0).tokens) == RESULTS["session"]


def test_a_calibration_is_read(kvsift):
    method = f"qfilter('{SAMPLES / 'babbler.cal.json'}')"
    result = run(kvsift.path, "ask", "-m", BABBLER, "-f", "-", "-q", QUESTION, "--method", method, *WORDS, input=TEXT)
    assert result.stdout == RESULTS["calibration"], result.stderr


def test_an_evaluation_resumes_with_nothing_left_to_run(kvsift, tmp_path):
    trials = Path(shutil.copy(SAMPLES / "trials-1-of-1.jsonl", tmp_path))
    assert kvsift.json("eval", "-m", BABBLER, *EVAL, "-o", tmp_path)["rows"] == RESULTS["trials"]
    assert trials.read_bytes() == (SAMPLES / trials.name).read_bytes()
