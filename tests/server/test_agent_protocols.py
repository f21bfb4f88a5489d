"""What coding agents send, and what they wait for."""

import base64
import json
import re

import pytest

from tools.server_process import wait_until

TEXT = 'Line "one",\n\tthen \\ and é. ' * 12
SCHEMA = {"type": "object", "properties": {"text": {"const": TEXT}}, "required": ["text"]}
ASKED = [{"role": "user", "content": "Write it."}]
FORCED = {
    "/v1/chat/completions": {
        "messages": ASKED,
        "tools": [{"type": "function", "function": {"name": "write", "parameters": SCHEMA}}],
        "tool_choice": "required",
    },
    "/v1/responses": {
        "input": ASKED,
        "tools": [{"type": "function", "name": "write", "parameters": SCHEMA}],
        "tool_choice": "required",
    },
    "/v1/messages": {
        "messages": ASKED,
        "tools": [{"name": "write", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
    },
}


def stream(server, path, **body):
    reply = server.post(path, stream=True, **({"temperature": 0, "max_tokens": 900} | body))
    assert reply.status_code == 200, reply.text
    return [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: {")]


def names_and_pieces(events):
    """In any protocol."""
    for event in events:
        delta = (event.get("choices") or [event])[0].get("delta", {})
        if "name" in (opened := event.get("content_block") or event.get("item") or {}) and "done" not in event["type"]:
            yield "name", opened["name"]
        elif event.get("type") == "response.function_call_arguments.delta":
            yield "arguments", delta
        elif isinstance(delta, dict) and "partial_json" in delta:
            yield "arguments", delta["partial_json"]
        elif isinstance(delta, dict):
            yield from (pair for call in delta.get("tool_calls", []) for pair in call["function"].items())


def under(kvsift, serve, template, *flags):
    return serve("--chat-template-file", kvsift.templates / f"{template}.jinja", *flags, model=kvsift.polyglot)


def answered(server, path="/v1/chat/completions", **body):
    reply = server.post(path, max_tokens=1, **body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def shown(server, **body):
    reply = server.post("/apply-template", **body)
    assert reply.status_code == 200, reply.text
    return reply.json()["prompt"]


def is_same_prompt(server, path, body, **chat):
    """Whether a request in another protocol reads nothing after this chat has been read."""
    size = answered(server, **chat)["usage"]["prompt_tokens"]
    usage = answered(server, path, **body)["usage"]
    reused = usage.get("cache_read_input_tokens") or usage.get("input_tokens_details", {}).get("cached_tokens", 0)
    return size - 1 <= reused <= size == usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)


@pytest.mark.parametrize("path", FORCED)
def test_a_call_comes_as_its_name_and_then_its_pieces(serve, path):
    (name, *pieces) = names_and_pieces(stream(serve(), path, **FORCED[path]))
    assert name == ("name", "write")
    assert len(pieces) > 40
    assert json.loads("".join(text for _, text in pieces)) == {"text": TEXT}


def test_a_call_that_is_cut_off_is_never_done(serve):
    events = stream(serve(), "/v1/responses", **FORCED["/v1/responses"], max_tokens=80)
    assert len(list(names_and_pieces(events))) > 5
    assert not [event for event in events if event.get("item", {}).get("arguments")]
    assert events[-1]["response"]["status"] == "incomplete"
    assert "function_call" not in [item["type"] for item in events[-1]["response"]["output"]]


@pytest.mark.parametrize(("path", "sign"), [("/v1/responses", "response.in_progress"), ("/v1/messages", "ping")])
def test_a_request_that_waits_gets_its_protocols_events(serve, path, sign):
    server = serve("-np", 1, "--sse-ping-interval", 1, "-c", 100_000)
    endless = {"prompt": "Once", "stream": True, "ignore_eos": True}
    with server.client.stream("POST", "/completion", json=endless) as first:
        lines = first.iter_lines()
        next(lines)
        with server.client.stream("POST", path, json=FORCED[path] | {"stream": True, "max_tokens": 1}) as second:
            heard = (
                line for line in second.iter_lines() if line and not line.startswith(("data", "event: response.c"))
            )
            assert [next(heard), next(heard)] == [f"event: {sign}"] * 2


def test_an_overlong_stream_of_responses_fails_with_an_event(kvsift, serve):
    server = serve("-c", 100)
    events = stream(server, "/v1/responses", input=kvsift.prose(0, 2000))
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.failed")
    assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"
    wait_until(lambda: "exceeds the available context" in server.log())
    assert server.post("/v1/responses", input=kvsift.prose(0, 2000)).status_code == 400


@pytest.mark.parametrize(
    "template",
    ["Qwen3.5-4B", "mistralai-Mistral-Nemo-Instruct-2407", "deepseek-ai-DeepSeek-V3.1", "google-gemma-2-2b-it"],
)
def test_no_history_is_refused_and_each_text_stays_in_its_place(kvsift, serve, template):
    server = under(kvsift, serve, template)

    def call(arguments):
        made = {"id": "call_of_any_length", "type": "function", "function": {"name": "look", "arguments": arguments}}
        return {"role": "assistant", "tool_calls": [made]}

    def result(text):
        return {"role": "tool", "tool_call_id": "call_of_any_length", "content": text}

    history = [("user", "Alpha"), ("developer", "Beta"), ("user", "Gamma"), ("assistant", "Delta"), ("system", "Zeta")]
    messages = [{"role": role, "content": text} for role, text in [*history, ("user", "Theta")]]
    if "gemma" not in template:
        messages += [call('{"Iota'), result("Kappa\0"), {"role": "system", "content": "Lambda"}]
        messages += [call("[]"), result("Sigma"), call(""), result("Omega")]
    prompt = shown(server, messages=messages)
    words = re.findall(r"[A-Z][a-z]+", json.dumps(messages))
    assert re.findall("|".join(words), prompt) == words


def test_a_late_system_message_keeps_the_thoughts_of_a_loop(kvsift, serve):
    server = under(kvsift, serve, "Qwen3.5-4B")
    call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    loop = [
        *ASKED,
        {"role": "assistant", "reasoning_content": "Alpha", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Omega"},
    ]
    before, after = (shown(server, messages=loop + more) for more in ([], [{"role": "system", "content": "Hurry."}]))
    assert after.startswith(before.partition("Omega")[0] + "Omega") and "Alpha" in after and "Hurry." in after


def test_a_namespace_and_a_custom_tool_round_trip(serve):
    server = serve()
    inner = {"type": "function", "name": "write", "parameters": SCHEMA}
    tools = [{"type": "namespace", "name": "files", "description": "", "tools": [inner]}, {"type": "web_search"}]
    (call,) = server.post("/v1/responses", input=ASKED, tools=tools, tool_choice="required").json()["output"]
    assert (call["namespace"], call["name"], json.loads(call["arguments"])) == ("files", "write", {"text": TEXT})

    quote = server.post("/tokenize", content='"').json()["tokens"][0]
    custom = {"input": ASKED, "tools": [{"type": "custom", "name": "patch"}], "tool_choice": "required"}
    custom |= {"temperature": 3, "top_k": 0, "top_p": 1, "min_p": 0, "logit_bias": [[quote, 9]], "max_tokens": 900}
    sizes = []
    for seed in range(6):
        events = stream(server, "/v1/responses", **custom, seed=seed)
        (patch,) = server.post("/v1/responses", **custom, seed=seed).json()["output"]
        pieces = [event["delta"] for event in events if event["type"] == "response.custom_tool_call_input.delta"]
        assert (patch["type"], patch["name"], patch["input"]) == ("custom_tool_call", "patch", "".join(pieces))
        assert events[-1]["response"]["output"][0]["input"] == patch["input"]
        sizes.append(len(pieces))
    assert max(sizes) > 5

    patch |= {"input": 'a "b"'}
    results = [{"type": f"{one['type']}_output", "call_id": one["call_id"], "output": "Done."} for one in (call, patch)]
    foreign = [{"type": "web_search_call", "id": "w"}, {"type": "compaction", "encrypted_content": "x"}]
    calls = [("files.write", call["arguments"]), ("patch", r'{"input":"a \"b\""}')]
    made = [{"type": "function", "function": {"name": name, "arguments": text}} for name, text in calls]
    same = [*ASKED, {"role": "assistant", "tool_calls": made}, *[{"role": "tool", "content": "Done."}] * 2]
    assert is_same_prompt(server, "/v1/responses", {"input": [*ASKED, *foreign, call, patch, *results]}, messages=same)


def result_of(*blocks, **fields):
    use = {"type": "tool_use", "id": "a", "name": "read", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": list(blocks), **fields}
    return {"messages": [*ASKED, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]}


def chat_with_result(content):
    call = {"id": "a", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    return [*ASKED, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": content}]


def test_a_tools_files_become_text_or_a_note(serve, office, picture):
    server = serve()

    def block(kind, media, data):
        return {
            "type": kind,
            "source": {"type": "base64", "media_type": media, "data": base64.b64encode(data).decode()},
        }

    pdf, png = office("a.pdf", ["The lamp is green."]).read_bytes(), block("image", "image/png", picture().read_bytes())
    for request, text in [
        (result_of(block("document", "application/pdf", pdf)), "The lamp is green."),
        (result_of(block("document", "application/pdf", pdf[:99])), "[A file was here, which cannot be read.]"),
        (result_of(png), "[An image was here, which you cannot see.]"),
        (result_of({"type": "text", "text": "No such file."}, is_error=True), "The call failed.\nNo such file."),
    ]:
        assert is_same_prompt(server, "/v1/messages", request, messages=chat_with_result(text)), text
    # The user who has just sent one should know, and then be able to go on.
    pasted = [{"role": "user", "content": [png]}]
    assert "--mmproj" in server.post("/v1/messages", messages=pasted).json()["error"]["message"]
    answered(server, "/v1/messages", messages=pasted + ASKED)


def test_a_deferred_tool_is_shown_where_it_is_found(kvsift, serve):
    server = under(kvsift, serve, "LFM3")
    tools = [
        {"name": name, "description": name.title(), "input_schema": {"type": "object"}} for name in ("read", "zap")
    ]
    tools[1]["defer_loading"] = True
    functions = [{"type": "function", "function": {"parameters": one["input_schema"], **one}} for one in tools]
    assert "Zap" not in shown(server, messages=ASKED, tools=functions)
    found = chat_with_result([{"type": "tool_reference", "name": name} for name in ("zap", "gone")])
    assert re.search("Read.*Write it.*Zap", shown(server, messages=found, tools=functions), re.DOTALL)
    request = result_of(*({"type": "tool_reference", "tool_name": name} for name in ("zap", "gone")))
    assert is_same_prompt(server, "/v1/messages", request | {"tools": tools}, messages=found, tools=functions)
    assert "Zap" in shown(under(kvsift, serve, "Qwen3.5-4B"), messages=ASKED, tools=functions)


@pytest.mark.parametrize("fields", ["cc_version=9.9.1.111; cch=aaaaa;", "cc_version=2.1.358.79a; cc_entrypoint=cli;"])
def test_a_billing_stamp_is_no_part_of_the_prompt(serve, fields):
    server, stamp, system = serve(), f"x-anthropic-billing-header: {fields}", "Be brief; x=1;"
    plain = [{"role": "system", "content": system}, *ASKED]
    parts = [{"type": "text", "text": text} for text in (stamp, system)]
    for content in (f"{stamp}\n{system}", f"{stamp}{system}", parts):
        assert shown(server, messages=[{"role": "system", "content": content}, *ASKED]) == shown(server, messages=plain)
    assert is_same_prompt(server, "/v1/messages", {"system": parts, "messages": ASKED}, messages=plain)


def test_the_order_of_tools_changes_nothing(kvsift, serve):
    server = under(kvsift, serve, "Qwen3.5-4B")
    tools = [{"type": "function", "function": {"name": f"tool_{letter}"}} for letter in "dbhfacge"]
    prompt = shown(server, messages=ASKED, tools=tools)
    assert re.findall(r'"tool_(.)"', prompt) == list("abcdefgh")
    assert shown(server, messages=ASKED, tools=tools[::-1]) == prompt


def test_half_of_an_emoji_becomes_the_replacement_character(serve):
    body = json.dumps({"messages": chat_with_result("\ud83d \ude00\U0001f600\ud83d\U0001f600 \\ud83d.")})
    prompt = serve().client.post("/apply-template", content=body).json()["prompt"]
    assert "\ufffd \ufffd\U0001f600\ufffd\U0001f600 \\ud83d." in prompt
