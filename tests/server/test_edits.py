"""What the server reads after a history has changed, and what it says of that."""

import re

import pytest

from tools.server_process import wait_until

WORDS = {"grammar": "root ::= [a-z ] root"}


def history(kvsift, minute=15, first=0):
    turns = [
        {"role": ("user", "assistant")[turn % 2], "content": kvsift.prose(600 * turn, 600)} for turn in range(first, 7)
    ]
    return [{"role": "system", "content": f"The time is 10:{minute}. Be brief."}, *turns]


def await_idle(server, slot=0):
    """Saving a slot waits for what is read in the background."""
    server.post(f"/slots/{slot}?action=save", filename="idle")


def tokens_of(server, messages):
    return server.post("/tokenize", content=server.post("/apply-template", messages=messages).json()["prompt"]).json()[
        "tokens"
    ]


@pytest.mark.parametrize("flags", [[], ["-v"]])
def test_the_reply_and_the_log_say_where_a_prompt_diverged(kvsift, serve, flags):
    server = serve(*flags)
    assert "outlives the server" in server.log()
    first, second = (history(kvsift, minute) for minute in (15, 16))
    assert server.chat(first)["kv_cache"]["diverged_at"] is None
    reply = server.chat(second)
    pairs = zip(tokens_of(server, first), tokens_of(server, second), strict=True)
    expected = next(index for index, (a, b) in enumerate(pairs) if a != b)
    assert reply["kv_cache"]["diverged_at"] == expected
    size = reply["usage"]["prompt_tokens"]
    line = (
        rf"200 \| {size} tokens: {expected} reused, {size - expected} read in .* diverged_at {expected}.*; 8 generated"
    )
    wait_until(lambda: re.search(line, server.log()), 20)
    assert ("Be brief" in server.log()) == bool(flags)
    server.post("/v1/messages", messages=second, max_tokens=3, stream=True)
    wait_until(lambda: re.search(r'/v1/messages" 200 .*; 3 generated', server.log()), 20)


@pytest.mark.parametrize("family", ["qwen2", "qwen35"])
def test_a_history_that_the_template_will_rewrite_is_read_while_idle(kvsift, serve, tmp_path, family):
    flags = ["--chat-template-file", kvsift.templates / "Qwen3.5-4B.jinja", "--slot-save-path", tmp_path]
    server = serve(*flags, model=kvsift.family(family))
    messages = [{"role": "user", "content": "Look around."}]
    for step in range(4):
        call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        messages.append({"role": "assistant", "reasoning_content": f"Thought {step}.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "a", "content": kvsift.prose(800 * step, 800)})
    messages.append(server.chat(messages, **WORDS)["choices"][0]["message"])
    await_idle(server)
    messages.append({"role": "user", "content": "And now?"})
    warm, cold = (server.chat(messages, logprobs=True, cache_prompt=reuses) for reuses in (True, False))
    assert warm["timings"]["prompt_n"] < 50 < 1000 < warm["timings"]["cache_n"]
    assert warm["choices"] == cold["choices"]


def edits(kvsift):
    note = "Remember that " + kvsift.prose(9000, 90)
    early, late = history(kvsift), history(kvsift)
    early[2]["content"] += note
    late[-1]["content"] += note
    return {
        "minute": (history(kvsift), history(kvsift, 16)),
        "dropped": (history(kvsift), history(kvsift, first=2)),
        "note": (early, late),
    }


@pytest.mark.parametrize("edit", ["minute", "dropped", "note"])
@pytest.mark.parametrize("flags", [[], ["--kv-memory", "600KB", "-ctk", "q8_0", "-ctv", "q8_0"]])
def test_cache_reuse_moves_runs_and_is_exact_again_after_a_pause(kvsift, serve, tmp_path, edit, flags):
    server = serve("--cache-reuse", 64, "--slot-save-path", tmp_path, *flags)
    before, after = edits(kvsift)[edit]
    server.chat(before)
    moved = server.chat(after, **WORDS)
    assert moved["timings"]["cache_n"] > 0.93 * moved["usage"]["prompt_tokens"]
    assert moved["timings"]["cache_n"] + moved["timings"]["prompt_n"] == moved["usage"]["prompt_tokens"]
    assert moved["kv_cache"]["exact"] is False and "--cache-reuse" in moved["kv_cache"]["warning"]
    await_idle(server)
    after += [moved["choices"][0]["message"], {"role": "user", "content": "And now?"}]
    warm, cold = (server.chat(after, logprobs=True, cache_prompt=reuses) for reuses in (True, False))
    assert warm["kv_cache"]["exact"] and warm["timings"]["prompt_n"] < 50
    assert warm["choices"] == cold["choices"]


def test_moved_entries_serve_no_request_that_has_not_asked_for_them(kvsift, serve, tmp_path):
    server = serve("--cache-dir", tmp_path)
    before, after = edits(kvsift)["minute"]
    server.chat(before)
    assert server.chat(after, n_cache_reuse=64)["kv_cache"]["exact"] is False
    warm, cold = (server.chat(after, logprobs=True, cache_prompt=reuses) for reuses in (True, False))
    assert warm["kv_cache"]["exact"] and warm["choices"] == cold["choices"]
    assert "outlives" not in server.log()


def test_cache_reuse_says_where_it_cannot_work(kvsift, serve):
    server = serve("--cache-reuse", 64, model=kvsift.family("qwen35"))
    assert [server.chat(messages)["kv_cache"]["exact"] for messages in edits(kvsift)["minute"]] == [True, True]
    assert "--cache-reuse has no effect" in server.log()
