"""What one request may cost the others."""

import json
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_load import ENDLESS, MIB, open_request, wait_for_requests

from tools.server_process import wait_until

HELLO = [{"role": "user", "content": "Hello"}]
CHAT = "/v1/chat/completions"


@pytest.mark.parametrize("method", ["exact", "kvzip"])
def test_admitted_requests_finish_under_a_tight_limit(kvsift, serve, method):
    server = serve("--method", method, "--budget", 256, "--kv-memory", "1MiB")

    def ask(index):
        messages = [{"role": "user", "content": kvsift.prose(index * 100, 300)}]
        return server.chat(messages, max_tokens=100, ignore_eos=True)["usage"]["completion_tokens"]

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, range(64))) == [100] * 64
    assert server.metric("kvsift:memory_overruns_total") == 0


def test_costly_schemas_are_served_or_refused(kvsift, serve):
    server = serve()
    server.chat(HELLO)
    idle = server.memory()
    forks = {f"d{i}": {"anyOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(40)} | {"d40": {"type": "null"}}
    schema = {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": forks}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    for fields in ({"json_schema": schema}, {"tools": [tool]}):
        assert "too complex" in server.post(CHAT, messages=HELLO, **fields).json()["error"]["message"]

    strings = {f"p{i}": {"type": "string", "maxLength": 1999 - i % 2} for i in range(1000)}
    reply = server.chat(HELLO, json_schema={"properties": strings, "required": list(strings)}, max_tokens=40)
    assert "".join(reply["choices"][0]["message"]["content"].split()).startswith('{"p0":"')
    assert kvsift.is_sanitized or server.memory("VmHWM") - idle < 32 * MIB

    words = [f"{number * 7919:x}" for number in range(10_000)]
    reply = server.chat(HELLO, json_schema={"enum": words}, max_tokens=40)
    assert json.loads(reply["choices"][0]["message"]["content"]) in words
    # As in llama-server, the list of values alone counts.
    assert (
        json.loads(server.chat(HELLO, json_schema={"type": "string", "enum": [1]})["choices"][0]["message"]["content"])
        == 1
    )


def test_a_slow_grammar_sits_out_steps_that_the_others_take(serve):
    server = serve()
    # Any of these may have begun at any earlier letter.
    slow = "root ::= ([a-z ] | word) root\nword ::= " + " | ".join(f'[a-z ]{{9}} "{n}."' for n in range(200))
    with open_request(server, "/completion", ENDLESS):
        wait_for_requests(server, 1)
        before = server.metric("llamacpp:n_decode_total")
        assert server.post("/completion", prompt="Once", grammar=slow, n_predict=20).json()["tokens_predicted"] == 20
        assert server.metric("llamacpp:n_decode_total") - before > 100


def test_bodies_share_a_limit_that_is_given_back(kvsift, serve):
    server = serve("--request-memory", "128MiB")
    server.chat(HELLO)
    idle = server.memory()
    many = json.dumps({"messages": HELLO * 30_000})
    long = json.dumps({"content": kvsift.prose(0, 20_000) * (2 if kvsift.is_sanitized else 60)})
    with ThreadPoolExecutor(8) as pool:
        refused = list(pool.map(lambda _: server.client.post(CHAT, content=many), range(8)))
        served = list(pool.map(lambda _: server.client.post("/tokenize", content=long), range(4)))
    assert all(reply.status_code == 400 and "--request-memory" in reply.text for reply in refused)
    assert [reply.status_code for reply in served] == [200] * 4
    if not kvsift.is_sanitized:
        assert "--request-memory" in server.post("/tokenize", content="1 " * 1_000_000, with_pieces=True).text
        assert server.memory("VmHWM") - idle < 128 * MIB
        wait_until(lambda: server.memory() - idle < 16 * MIB, 10)


def test_a_hang_up_or_a_shutdown_stops_the_tokeniser(serve):
    server = serve("--drain-timeout", 0)
    body = {"content": "<|im_end|>a" * 1_000_000}
    open_request(server, "/tokenize", body).close()
    wait_until(lambda: '"POST /tokenize" 503' in server.log())
    before = server.memory()
    with open_request(server, "/tokenize", body) as connection:
        wait_until(lambda: server.memory() > before + 10 * MIB)
        assert server.stop() == 0
        assert connection.recv(12) != b"HTTP/1.1 200"


def test_too_many_messages_are_counted_as_at_least_so_many_tokens(serve):
    error = serve().post(CHAT, messages=HELLO * 30_001).json()["error"]
    assert "at least 30001 tokens" in error["message"]
    assert "context_length_exceeded" in error["message"]


def test_a_request_s_peak_includes_its_replay(kvsift, serve):
    text = kvsift.prose(0, 3000)
    peak = serve("--method", "kvzip", "--ratio", 0.5).chat([{"role": "user", "content": text + "\n\nWho?"}])[
        "kv_cache"
    ]["peak_bytes"]
    asked = kvsift.json(
        "ask", "-m", kvsift.babbler, "-f", "-", "-q", "Who?", "-n", 8, "--method", "kvzip", "--ratio", 0.5, input=text
    )
    assert peak == pytest.approx(asked["cache"]["peak_bytes"], rel=0.1)
    assert peak > 1.5 * asked["cache"]["full_bytes"]


@pytest.mark.parametrize("kibibytes", [900_000, 400_000])
def test_with_little_address_space_it_serves_or_names_the_cause(kvsift, kibibytes):
    # The sanitizers reserve terabytes, so this is always the plain build.
    command = [kvsift.root / "build/kvsift", "serve", "-m", kvsift.babbler, "--port", "0"]

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (kibibytes << 10, kibibytes << 10))

    with subprocess.Popen(command, preexec_fn=limit, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        if "listening" in line:
            process.terminate()
        assert process.wait(60) == (0 if "listening" in line else 1), line
    assert "listening" in line or "memory" in line


def test_a_reply_cut_within_its_second_call_keeps_the_first(serve):
    server = serve()
    tool = {
        "type": "function",
        "function": {"name": "f", "parameters": {"properties": {}, "additionalProperties": False}},
    }
    fields = {
        "tools": [tool],
        "tool_choice": "required",
        "parallel_tool_calls": True,
        "ignore_eos": True,
    }
    whole = server.chat(HELLO, max_tokens=200, **fields)["choices"][0]
    assert len(whole["message"]["tool_calls"]) > 1
    choices = [server.chat(HELLO, max_tokens=tokens, **fields)["choices"][0] for tokens in range(20, 120, 5)]
    with_one = [choice for choice in choices if len(choice["message"].get("tool_calls", [])) == 1]
    assert len(with_one) > 2
    assert all((choice["finish_reason"], choice["message"]["content"]) == ("length", "") for choice in with_one)
