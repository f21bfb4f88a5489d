import json
import random

import jsonschema
import pytest

HELLO = [{"role": "user", "content": "Hello"}]
CHAT = "/v1/chat/completions"


def test_what_is_not_supported_is_named(serve):
    server = serve("--strict")
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    for fields, name in [
        ({"n": 9}, "'n'"),
        ({"mirostat": 3}, "mirostat"),
        ({"temprature": 1}, "'temprature'"),
        ({"temperature": "hot"}, "'temperature'"),
        ({"messages": image}, "image_url"),
        ({"messages": [{"role": "narrator", "content": "Hi"}]}, "messages[0].role"),
        ({"chat_template_kwargs": {"enable_thinking": "no"}}, "enable_thinking"),
        ({"json_schema": {"type": "string", "pattern": "a"}}, "pattern"),
        ({"json_schema": {"type": "string", "pattern": "^(a$"}}, "pattern"),
        ({"logit_bias": {"99999": 1}}, "99999"),
        ({"grammar": "root ::= ("}, "grammar"),
        ({"id_slot": 8}, "slot"),
        ({"kv_cache": {"method": "snapvk"}}, "snapkv"),
        ({"kv_cache": {"ratio": 1}}, "ratio"),
    ]:
        reply = server.post(CHAT, **{"messages": HELLO} | fields)
        assert (reply.status_code, name in reply.json()["error"]["message"]) == (400, True), reply.text


def test_a_request_may_choose_its_compression(kvsift, serve):
    server = serve("--method", "tova", "--ratio", 0.5)
    messages = [{"role": "user", "content": kvsift.prose(0, 3000) + "\n\nWho?"}]
    assert server.chat(messages)["kv_cache"]["ratio"] == pytest.approx(0.48, abs=0.03)
    cache = server.chat(messages, kv_cache={"method": "h2o", "budget": 128})["kv_cache"]
    assert (cache["method"], cache["entries_mean"]) == ("h2o", 128)


def test_bodies_have_limits(serve):
    server = serve("--max-body", "64KiB")
    for body, status, words in [
        (b"{", 400, "JSON"),
        (b'{"prompt": "\xff"}', 400, "JSON"),
        (b"[" * 50000, 400, "nested too deeply"),
        (b"[]", 400, "must be an object"),
        (b" " * 70000, 413, "--max-body"),
        (iter([b" " * 40000] * 2), 413, "--max-body"),
    ]:
        reply = server.client.post("/completion", content=body)
        assert (reply.status_code, words in reply.json()["error"]["message"]) == (status, True), reply.text
    marked = '\ufeff{\r\n"prompt": "Once", "n_predict": 1}\r\n'
    assert server.client.post("/completion", content=marked.encode()).json()["tokens_predicted"] == 1


def test_keys_come_from_a_file_as_windows_saves_it(serve, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbffirst\r\n# a comment\r\n\r\n second \r\n")
    server = serve("--api-key-file", tmp_path / "keys")
    statuses = [
        server.post("/tokenize", key).status_code for key in ("first", "second", "", "firs", "First", "# a comment")
    ]
    assert statuses == [200, 200, 401, 401, 401, 401]
    assert server.client.get("/health").status_code == 200
    assert server.url.startswith("http://127.0.0.1:")


def test_a_server_that_cannot_do_as_asked_does_not_start(kvsift, serve, tmp_path):
    command = ("serve", "-m", kvsift.babbler, "--port")
    kvsift.refuses(*command, serve().url.rpartition(":")[2], saying="the port is taken", code=1)
    elsewhere = serve("--host", "127.0.0.2", "--no-slots")
    assert elsewhere.url.startswith("http://127.0.0.2:") and "--no-slots" in elsewhere.client.get("/slots").text
    kvsift.refuses(*command, 0, "--api-key", " ", saying="gives no key")
    kvsift.refuses(*command, 0, "--cache-dir", kvsift.handbook, saying="cannot keep caches")
    kvsift.refuses(*command, 0, "--slot-save-path", tmp_path / "missing", saying="--slot-save-path")
    kvsift.refuses(*command, 0, "--kv-memory", "1KiB", saying="too little")


def test_whatever_a_schema_allows_is_valid(serve):
    """Random weights wander through the whole grammar."""
    text = {"type": "string", "minLength": 1, "maxLength": 4}
    schema = {
        "$defs": {"pair": {"prefixItems": [text, {"type": ["boolean", "null"]}], "items": False}},
        "properties": {
            "a": {"type": "number", "exclusiveMinimum": -3, "maximum": 12},
            'b"\\': {"type": "array", "items": {"$ref": "#/$defs/pair"}, "minItems": 1, "maxItems": 2},
            "c": {"anyOf": [{"type": "string", "format": "date"}, {"const": {"é": [1]}}]},
            "d": {"type": "integer", "minimum": 95, "exclusiveMaximum": 1003},
        },
        "required": ["c"],
        "additionalProperties": False,
    }
    server = serve()
    seen = set()
    for seed in range(25):
        reply = server.chat(HELLO, json_schema=schema, temperature=5, seed=seed, max_tokens=400)
        value = json.loads(reply["choices"][0]["message"]["content"])
        jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())
        seen |= value.keys()
    assert seen == schema["properties"].keys()


def test_damaged_requests_get_an_answer_or_a_400(serve):
    tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": {"maxItems": 1}}}}}
    call = {"type": "function", "id": "1", "function": {"name": "f", "arguments": "{}"}}
    messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "x"}]
    common = {"stop": ["a"], "logit_bias": [[5, 1]], "top_k": 3, "seed": 1, "repeat_last_n": 9, "n_keep": 2}
    common |= {"kv_cache": {"method": "tova", "budget": 400}, "temperature": 1, "repeat_penalty": 1.1, "top_p": 0.9}
    schema = {"anyOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"type": "array", "items": {"enum": [1]}}}}
    said, text = {"role": "assistant", "content": "b"}, {"type": "text", "text": "a"}
    shape = {"type": "json_schema", "schema": schema}
    items = [*HELLO, {"type": "function_call", "call_id": "1"} | call["function"]]
    items.append({"type": "function_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "a"}]})
    turns = [
        *HELLO,
        {"role": "assistant", "content": [text, {"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
    ]
    turns.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [text]}]})
    requests = [
        (CHAT, common | {"messages": messages, "tools": [tool], "tool_choice": "required", "logprobs": True}),
        ("/completion", common | {"prompt": [5, "a"], "json_schema": schema, "n_probs": 1, "stream": True}),
        (
            "/v1/responses",
            {"input": items, "tools": [{"type": "function"} | tool["function"]], "text": {"format": shape}},
        ),
        (
            "/v1/messages",
            {"system": [text], "messages": turns, "tools": [{"name": "f", "input_schema": {}}], "stream": True},
        ),
        ("/sources", {"documents": [{"name": "a", "text": "A b", "page_starts": [0, 2]}], "messages": [*HELLO, said]}),
    ]
    oddities = [None, True, -1, 0, 0.5, 2**31, 2**64, 1e29, -1e29, "", "\0", "#", "a", [], [[]], {}, {"a": {}}]

    def places(node):
        for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
            yield node, key
            yield from places(node[key])

    server = serve("-n", 3)
    draw = random.Random(1)
    statuses = set()
    for _ in range(900):
        path, body = json.loads(json.dumps(draw.choice(requests)))
        node, key = draw.choice(list(places(body)))
        node[key] = draw.choice(oddities)
        reply = server.post(path, **body)
        assert reply.status_code in (200, 400) and '"server_error"' not in reply.text, (body, reply.text)
        statuses.add(reply.status_code)
    assert statuses == {200, 400}
