"""The files that each release wrote. The scripts beside this made the samples: never write them again."""

import json
import re
import shutil
from pathlib import Path

import pytest
from record import BABBLER, EVAL, QUESTION, TEXT, WORDS, run
from record_caches import answer

import kvsift as library

SAMPLES = Path(__file__).parent / "0.1.0"
RESULTS = json.loads((SAMPLES / "results.json").read_text())
SECOND = Path(__file__).parent / "0.2.0"
ANSWERS = json.loads((SECOND / "answers.json").read_text())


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
    # That release had no paired differences. Every answer scores 0, so they are 0 too.
    paired = {"difference_low": 0, "difference_high": 0}
    wanted = [row if row["method"] == "none" else row | paired for row in RESULTS["trials"]]
    assert kvsift.json("eval", "-m", BABBLER, *EVAL, "-o", tmp_path)["rows"] == wanted
    assert trials.read_bytes() == (SAMPLES / trials.name).read_bytes()


@pytest.mark.parametrize("name", ANSWERS)
def test_a_cache_of_version_2_answers_as_it_did_and_only_on_its_model(kvsift, name):
    result = answer(kvsift.path, SECOND / name)
    assert result.stdout == ANSWERS[name], result.stderr
    kvsift.refuses("ask", "-m", kvsift.family("llama3"), "--cache", SECOND / name, "-q", "Who?", saying="another model")
