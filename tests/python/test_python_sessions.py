import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import numpy as np
import pytest

import kvsift as ks
from kvsift import _native, _options

LETTERS = {"grammar": "root ::= [a-z ] root", "temperature": 0}


def test_a_draft_model_gives_the_same_tokens(kvsift, model):
    replies = []
    for one in (model, ks.Model(kvsift.babbler, threads=2, draft_model=kvsift.babbler)):
        session = ks.Session(one)
        session.append([70, 80, 90])
        replies.append(session.generate(max_tokens=20, seed=1, ignore_eos=True, lookup=False))
    assert replies[0].tokens == replies[1].tokens
    assert replies[0].drafts.drafted == 0 < replies[1].drafts.drafted


def test_a_document_answers_as_the_command_does(kvsift, model, text, tmp_path):
    flags = ["-m", kvsift.babbler, "-t", 2, "-n", 12, "-q", "Who?", "-q", "Why not?"]
    expected = kvsift.json(
        "ask", *flags, "-f", "-", "--method", "kvzip", "--ratio", 0.75, "-ctk", "q8_0", "-sys", "Be brief.", input=text
    )
    document = ks.Document(model, text, "kvzip", ratio=0.75, key_type="q8_0", system="Be brief.")
    answers = document.ask_all(["Who?", "Why not?"], max_tokens=12)
    assert [(one.text, one.stop) for one in answers] == [(one["text"], one["stop"]) for one in expected["answers"]]
    for name in expected["cache"].keys() - {"peak_bytes"}:
        assert getattr(document.stats, name) == expected["cache"][name]
    assert document.timings.predicted.tokens == 24

    path = tmp_path / "document.kvs"
    document.save(path)
    assert kvsift.json("ask", *flags, "--cache", path)["answers"] == expected["answers"]
    answer = document.ask("Who?", max_tokens=12)
    for twin in (
        document.fork(),
        ks.Document.load(model, path),
        ks.Document(model, text, "kvzip", ratio=0.75, key_type="q8_0", system="Be brief.").fork(),
    ):
        assert "".join(twin.stream("Who?", max_tokens=12)) == str(answer)
    assert ks.inspect(path).kept == document.kept_map().kept


def test_a_session_continues_as_the_command_does(kvsift, model, text, tmp_path):
    flags = ["--method", "snapkv", "--kv-memory", "1MiB", "-n", 20, "-s", 3, "--top-k", 5]
    expected = kvsift.json("run", "-m", kvsift.babbler, "-t", 2, "-p", text, *flags)
    session = ks.Session(model, ks.SnapKVPress(), kv_memory="1MiB")
    progress = []
    session.read(text, on_progress=lambda *counts: progress.append(counts))
    assert progress[-1] == (session.stats.tokens_seen,) * 2
    session.save(tmp_path / "session.kvs")
    twins = [session.fork(), ks.Session.load(model, tmp_path / "session.kvs")]
    logits = session.logits
    for one in (session, *twins):
        assert np.array_equal(one.logits, logits)
        assert one.generate(max_tokens=20, seed=3, top_k=5).text == expected["text"]
    assert not np.array_equal(session.logits, logits)


def test_texts_and_tokens_are_read_alike(model):
    by_text, by_tokens = ks.Session(model), ks.Session(model)
    by_text.read("One, two")
    by_text.append(" and <|im_end|>")
    tokens = model.tokenize("One, two") + model.tokenize(" and <|im_end|>")
    by_tokens.read(np.array(tokens))
    assert b"".join(by_text.kept_map().pieces).decode() == model.detokenize(tokens) == "One, two and <|im_end|>"
    assert np.allclose(by_text.logits, by_tokens.logits, atol=1e-2)
    assert len(model.tokenize("<|im_end|>", control=True)) == 1 < len(model.tokenize("<|im_end|>"))


def test_a_stream_that_is_left_keeps_just_what_it_gave(model):
    session = ks.Session(model)
    session.read("Once")
    pieces = session.stream(**LETTERS)
    seen = [next(pieces) for _ in range(5)]
    for use in (session.fork, session.generate):
        with pytest.raises(ks.Error, match="stream that is not closed"):
            use()
    pieces.close()
    assert b"".join(session.kept_map().pieces).decode() == "Once" + "".join(seen)
    assert session.generate(max_tokens=3, **LETTERS).stop == "limit"


@pytest.mark.parametrize("work", ["generate", "stream", "read"])
def test_ctrl_c_stops_a_call_that_has_released_the_gil(kvsift, model, work):
    session = ks.Session(model, "tova", budget=64, endless=True)
    session.read("Once")
    long_text = model.tokenize(kvsift.prose(0, 20_000)) * 300
    calls = {
        "generate": lambda: session.generate(ignore_eos=True),
        "stream": lambda: list(session.stream(ignore_eos=True)),
        "read": lambda: session.read(long_text),
    }
    # A timer is a Python thread, so it fires only if the GIL is free.
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        calls[work]()
    assert session.stats.tokens_seen < len(long_text)
    assert len(session.generate(max_tokens=3, ignore_eos=True).tokens) == 3


def test_threads_share_a_model_through_forks(model, text):
    document = ks.Document(model, text, "knorm")
    questions = [f"What is {number}?" for number in range(8)]
    expected = [document.ask(question, max_tokens=10).text for question in questions]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(
            lambda fork, q: fork.ask(q, max_tokens=10).text, [document.fork() for _ in questions], questions
        )
        assert list(answers) == expected


def test_the_interpreter_ends_cleanly_with_a_stream_open(kvsift):
    script = """if True:
        import sys, kvsift
        @kvsift.scorer
        def newest(tokens): return tokens
        session = kvsift.Session(kvsift.Model(sys.argv[1]), newest(), budget=8)
        session.read("Once upon a time there was a small and quiet island.")
        pieces = session.stream(ignore_eos=True)
        next(pieces)
    """
    environment = os.environ | {"PYTHONPATH": str(kvsift.root / "build/site")}
    result = subprocess.run(
        [sys.executable, "-c", script, kvsift.babbler], capture_output=True, env=environment, timeout=60
    )
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("method", ["kvzip", "finch"])
def test_a_notebook_gets_the_map_with_its_text_inert(model, text, method):
    class Tags(HTMLParser):
        def __init__(self, page):
            super().__init__()
            self.tags, self.text = [], ""
            self.feed(page)

        def handle_starttag(self, tag, attributes):
            self.tags.append((tag, dict(attributes)))

        def handle_data(self, data):
            self.text += data

    markup = '"><script>alert(1)</script> &amp;'
    document = ks.Document(model, text + markup, method, ratio=0.5)
    document.ask("Who?", max_tokens=1)
    kept = document.kept_map()
    sizes = [len(head) for layer in kept.kept for head in layer]
    assert np.mean(sizes) == document.stats.entries_mean < 0.6 * len(kept.pieces)
    ((tag, attributes),) = Tags(kept._repr_html_()).tags
    assert (tag, attributes["srcdoc"], "sandbox" in attributes) == ("iframe", kept.html(), True)
    assert markup in Tags(kept.html()).text


def test_bad_input_names_its_cause(model, text, tmp_path):
    document = ks.Document(model, text, "none")
    for error, words, call in [
        (ks.InputError, "missing.gguf", lambda: ks.Model("missing.gguf")),
        (TypeError, "unknown option 'ration'", lambda: ks.Session(model, ration=0.5)),
        (TypeError, "budget cannot be -1", lambda: ks.Session(model, budget=-1)),
        (ValueError, "fraction removed", lambda: ks.Session(model, ratio=float("nan"))),
        (ValueError, "key_type must be", lambda: ks.Session(model, key_type="q5")),
        (ValueError, "not a size", lambda: ks.Session(model, kv_memory="lots")),
        (TypeError, r"call it, as in SnapKVPress\(\)", lambda: ks.Session(model, ks.SnapKVPress)),
        (ValueError, "nothing to continue", lambda: ks.Session(model).generate()),
        (ValueError, "99999", lambda: ks.Session(model).read([99999])),
        (ValueError, "context", lambda: ks.Document(model, text * 20)),
        (TypeError, "read_text", lambda: ks.Document(model, tmp_path)),
        (ValueError, "question is empty", lambda: document.ask(" ")),
        (TypeError, "ask_all a list", lambda: document.ask_all("Who?")),
        (ValueError, "pattern", lambda: document.ask("Who?", json_schema={"pattern": "a"})),
        (ValueError, "not a kvsift cache", lambda: ks.Document.load(model, __file__)),
        (TypeError, "methods: expected a list", lambda: ks.evaluate(model, methods="snapkv")),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert json.loads(document.ask("Who?", json_schema={"enum": ["me"]}).text) == "me"
    assert document.ask("Who?", max_tokens=2, logit_bias={77: 1000}).tokens == [77, 77]


def test_the_typed_options_are_the_native_fields():
    def fields(*classes):
        return {name for one in classes for name, member in vars(one).items() if isinstance(member, property)}

    assert _options.ModelOptions.__annotations__.keys() == fields(_native.ModelOptions)
    assert _options.SamplingOptions.__annotations__.keys() == fields(_native.Sampling)
    document = fields(_native.Compression, _native.PromptOptions)
    assert _options.DocumentOptions.__annotations__.keys() == document - {"method"}
    evaluation = fields(_native.EvalOptions, _native.TaskOptions) - {"task_options", "compression", "prompt"}
    assert _options.EvalOptions.__annotations__.keys() - document == evaluation - {"shard", "shards"}


def test_a_model_pickles_and_comes_from_the_hubs_cache(kvsift, model, tmp_path, monkeypatch):
    assert repr(pickle.loads(pickle.dumps(model)).info) == repr(model.info)
    assert "architecture='llama'" in repr(model.info)
    snapshot = tmp_path / "models--user--repo/snapshots" / ("1" * 40)
    snapshot.mkdir(parents=True)
    (snapshot.parent.parent / "refs").mkdir()
    (snapshot.parent.parent / "refs/main").write_text(snapshot.name)
    (snapshot / "tiny-Q8_0.gguf").symlink_to(kvsift.babbler)
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path))
    assert ks.Model.from_hub("user/repo:q8_0", offline=True, context=99).info.context == 99


def test_a_document_with_a_picture_answers_as_the_command_does(kvsift, seeing, picture):
    model = ks.Model(seeing[1], projector=seeing[3], threads=1)
    flags = ("--image", picture(), "-q", "What is it?", "-n", 12, "--method", "elastic")
    expected = kvsift.json("ask", *seeing, *flags)["answers"][0]["text"]
    for image in (picture(), picture().read_bytes()):
        assert str(ks.Document(model, press="elastic", images=[image]).ask("What is it?", max_tokens=12)) == expected
    with pytest.raises(ks.InputError, match="not a PNG"):
        ks.Document(model, images=[b"text"])
