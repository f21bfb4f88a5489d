"""One store holds each part of a text once, for every command that reads it."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tools.server_process import wait_until

F32 = ("-ctk", "f32", "-ctv", "f32")
LETTERS = "root ::= [a-z ] root"


def size_of(folder, pattern="*"):
    return sum(path.stat().st_size for path in folder.glob(pattern))


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "spilled"])
@pytest.mark.parametrize("family", ["babbler", "qwen35", "gemma3"])
def test_a_long_chat_writes_its_cache_about_once(kvsift, serve, converse, tmp_path, family, is_stored):
    model = kvsift.babbler if family == "babbler" else kvsift.family(family)
    flags = ("--cache-dir", tmp_path) if is_stored else ("--kv-memory", "1300KiB" if family == "gemma3" else "600KiB")
    server = serve(*flags, "-c", 16384, model=model)
    chat = converse(grammar="root ::= [0-9] root")
    for turn in range(50):
        reply = chat.say(server, kvsift.prose(150 * turn, 150))
        assert turn < 20 or chat.cached_share > 0.9
    assert is_stored or reply["kv_cache"]["disk_bytes"] > 0
    # A state is what the cache takes beside its entries.
    state = {"babbler": 0, "qwen35": 70_000, "gemma3": 230_000}[family]
    assert server.written_bytes() <= 3 * reply["kv_cache"]["full_bytes"] + 12 * state
    assert len(list(tmp_path.glob("*.kvs"))) <= 12


@pytest.mark.parametrize("family", ["qwen35", "gemma3"])
def test_an_edit_goes_back_to_the_nearest_state(kvsift, serve, family):
    server = serve(*F32, "-c", 16384, model=kvsift.family(family))
    tokens = server.post("/tokenize", content=kvsift.prose(0, 16000)).json()["tokens"][:4000]
    request = {"n_predict": 4, "temperature": 0, "ignore_eos": True}
    server.post("/completion", prompt=tokens, **request)
    edited = tokens[:3300] + tokens[:50]
    warm, cold = (server.post("/completion", prompt=edited, cache_prompt=on, **request).json() for on in (True, False))
    assert (warm["content"], warm["timings"]["cache_n"]) == (cold["content"], 3072)


def test_a_restart_reuses_the_store_under_any_limit(kvsift, serve, converse, tmp_path):
    chat = converse()
    for turn, flags in enumerate([(), ("--kv-memory", "400KiB"), ("--ratio", 0.5), ("--method", "none"), ()]):
        server = serve("--cache-dir", tmp_path, *flags)
        chat.say(server, "And then?" if turn else kvsift.prose(0, 3000))
        assert turn == 0 or chat.cached_share > 0.9
        assert server.stop() == 0


def test_conversations_that_start_alike_share_their_files(kvsift, serve, converse, tmp_path):
    server = serve("--cache-dir", tmp_path)
    for question in ("Who?", "When?", "Why?", "Where?"):
        reply = converse().say(server, f"{kvsift.prose(0, 6000)} {question}")
    assert server.stop() == 0
    assert size_of(tmp_path) < 1.3 * reply["kv_cache"]["bytes"]


def test_a_write_looks_at_no_other_file(kvsift, serve, converse, tmp_path):
    server = serve("--cache-dir", tmp_path)
    converse().say(server, kvsift.prose(0, 300))
    assert server.stop() == 0
    name = next(tmp_path.iterdir()).name
    others = [tmp_path / f"{name[:8]}{number:032x}{name[40:]}" for number in range(50)]
    for path in others:
        path.write_bytes(b"x")
    server = serve("--cache-dir", tmp_path, "--cache-size", "64MiB")
    # A server that measured them again would find the store over its size, and trim it.
    for path in others:
        os.truncate(path, 4 << 20)
    for start in (1000, 2000):
        converse().say(server, kvsift.prose(start, 600))
    wait_until(lambda: server.metric("kvsift:snapshots_saved_total") >= 2)
    assert all(path.exists() for path in others)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("flags", [(), ("--method", "knorm", "--ratio", 0.5)])
def test_erasing_a_slot_erases_what_it_was_edited_from(kvsift, serve, converse, tmp_path, flags, restarts):
    flags = (*flags, "--cache-dir", tmp_path / "store", "--slot-save-path", tmp_path, "-np", 1)
    server = serve(*flags)
    converse().say(server, kvsift.prose(0, 2000) + "\n\nWho cooks on Sundays?")
    if restarts:
        assert server.stop() == 0
        server = serve(*flags)
    converse().say(server, kvsift.prose(0, 2000) + "\n\nWhere is the key?")
    assert server.post("/slots/0?action=erase").is_success
    assert list((tmp_path / "store").iterdir()) == []
    assert converse().say(server, kvsift.prose(0, 2000))["timings"]["cache_n"] == 0


def test_a_server_trims_only_what_its_own_keys_have_stored(kvsift, serve, converse, tmp_path):
    def fill(key, *flags):
        server = serve("--cache-dir", tmp_path, "--api-key", key, *flags)
        for number in range(8):
            converse(key=key).say(server, kvsift.prose(900 * number, 1200))
        assert server.stop() == 0
        return set(tmp_path.iterdir())

    first = fill("alpha")
    both = fill("bravo", "--cache-size", "1MiB")
    assert first < both
    assert sum(path.stat().st_size for path in both - first) <= 1 << 20


@pytest.mark.parametrize("family", ["babbler", "qwen35", "gemma3"])
def test_ask_chat_and_serve_reuse_each_others_reading(kvsift, serve, tmp_path, family):
    model = kvsift.babbler if family == "babbler" else kvsift.family(family)
    (tmp_path / "a.txt").write_text(kvsift.prose(0, 2000))
    flags = ("-m", model, "-f", tmp_path / "a.txt", "-n", 4, "--grammar", LETTERS)

    def ask(store):
        report = kvsift.json("ask", *flags, "-q", "Who?", "--cache-dir", store)
        return report["timings"].get("cache_n", 0) / report["cache"]["tokens_seen"]

    def chat(store):
        notes = kvsift.run("chat", *flags, "--cache-dir", store, input="Who?\n/stats\n").stderr
        read, reused = map(int, re.search(r"read (\d+) tokens and reused (\d+)", notes).groups())
        return reused / (read + reused)

    def server(store):
        started = serve("--cache-dir", store, model=model)
        reply = started.chat(
            [{"role": "user", "content": "Who?"}], documents=[{"name": "", "text": kvsift.prose(0, 2000)}]
        )
        assert started.stop() == 0
        return reply["timings"]["cache_n"] / reply["usage"]["prompt_tokens"]

    for first in (ask, chat, server):
        assert first(tmp_path / first.__name__) == 0
        for second in {ask, chat, server} - {first}:
            store = shutil.copytree(tmp_path / first.__name__, tmp_path / (first.__name__ + second.__name__))
            assert second(store) > 0.9, (first.__name__, second.__name__)


def test_without_a_store_a_server_leaves_nothing_behind(kvsift, serve, converse):
    server = serve("--kv-memory", "400KiB")
    for start in (0, 3000):
        assert converse().say(server, kvsift.prose(start, 3000))["kv_cache"]["disk_bytes"] > 0
    server.kill()
    assert [path for path in Path(os.environ["XDG_CACHE_HOME"]).rglob("*") if path.is_file()] == []
