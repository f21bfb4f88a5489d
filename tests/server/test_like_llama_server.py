"""The same requests go to both servers. kvsift may add fields, but must have all of llama-server's."""

import json

import jsonschema
import openai
import pytest

from tools.server_process import ServerProcess, free_port

pytestmark = pytest.mark.xdist_group("twins")

# The demo model's own template has no tools. llama-server needs one that does, in the format that kvsift writes.
TEMPLATE = """
{%- if tools %}<|im_start|>system{{ '\\n' }}{{ tools | tojson }}<|im_end|>{{ '\\n' }}{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role + '\\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>{{ '\\n' }}{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"""
CAPITAL = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is the capital of France?"},
]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}, "days": {"type": "integer", "minimum": 1, "maximum": 7}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "A forecast.", "parameters": CITY}}
GREEDY = {"temperature": 0, "max_tokens": 6}


@pytest.fixture(scope="module")
def twins(kvsift, tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    (folder / "template").write_text(TEMPLATE)
    stock = kvsift.llama_server
    flags = ["-m", kvsift.demo, "-t", 1, "-c", 768, "-np", 1, "--metrics", "--api-key", "k", "--slot-save-path", folder]
    with (
        ServerProcess(kvsift.command("serve", *flags, "--port", 0)) as ours,
        ServerProcess([stock, *flags, "--port", free_port(), "--chat-template-file", folder / "template"]) as theirs,
    ):
        yield ours, theirs
        assert ours.stop() == 0, ours.log()


def fields(value, path=""):
    """Every path in a JSON value, with its type."""
    if isinstance(value, dict):
        return {field for name, item in value.items() for field in fields(item, f"{path}.{name}")}
    if isinstance(value, list):
        return {(path, "list")} | {field for item in value for field in fields(item, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def content_of(reply):
    if not reply.headers["content-type"].startswith("text/event-stream"):
        return reply.json()
    events = [line.removeprefix("data: ") for line in reply.text.splitlines() if line.startswith("data: ")]
    return [event if event == "[DONE]" else json.loads(event) for event in events]


def assert_alike(ours, theirs, status=200):
    assert (ours.status_code, theirs.status_code) == (status, status), (ours.text, theirs.text)
    assert ours.headers["content-type"] == theirs.headers["content-type"]
    assert fields(content_of(theirs)) - fields(content_of(ours)) == set()


def chat_with_both(twins, **request):
    """Returns what the official client makes of kvsift's reply, and of llama-server's."""
    clients = [openai.OpenAI(base_url=server.url + "/v1", api_key="k", max_retries=0) for server in twins]
    request = {"model": "any", "messages": CAPITAL} | GREEDY | request
    replies = [client.chat.completions.with_raw_response.create(**request) for client in clients]
    for reply in replies:
        reply.http_response.read()
    assert_alike(*(reply.http_response for reply in replies))
    return [list(reply.parse()) if request.get("stream") else reply.parse() for reply in replies]


def test_a_plain_call(twins):
    ours, theirs = chat_with_both(twins, logprobs=True, top_logprobs=2)
    assert ours.choices[0].message.content == theirs.choices[0].message.content == "The capital of France is Paris"
    assert ours.choices[0].finish_reason == theirs.choices[0].finish_reason == "length"
    assert (ours.usage.prompt_tokens, ours.usage.total_tokens) == (
        theirs.usage.prompt_tokens,
        theirs.usage.total_tokens,
    )
    for one, other in zip(ours.choices[0].logprobs.content, theirs.choices[0].logprobs.content, strict=True):
        assert (one.bytes, one.logprob) == (other.bytes, pytest.approx(other.logprob, abs=0.1))
    assert ours.kv_cache["tokens_seen"] == ours.usage.total_tokens


def test_a_streamed_call_with_a_stop_string(twins):
    for chunks in chat_with_both(twins, stream=True, stop=["ce is"], stream_options={"include_usage": True}):
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == "The capital of Fran"
        assert chunks[0].choices[0].delta.role == "assistant"
        assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.completion_tokens) == ("stop", 5)


def test_a_tool_call_and_its_result(twins):
    # So small a model calls a tool by choice only if it has just seen that done.
    messages = []
    for city in ("Rome", "Paris"):
        function = {"name": "weather", "arguments": json.dumps({"city": city, "days": 1})}
        messages += [
            {"role": "user", "content": f"Weather in {city} for 1 day?"},
            {"role": "assistant", "tool_calls": [{"id": city, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": city, "content": "Sunny."},
            {"role": "assistant", "content": "Sunny."},
        ]
    messages.append({"role": "user", "content": "Weather in Rome for 2 days?"})
    request = {"messages": messages, "tools": [WEATHER], "parallel_tool_calls": False, "max_tokens": 100}
    ours, theirs = chat_with_both(twins, **request)
    assert ours.choices[0].finish_reason == theirs.choices[0].finish_reason == "tool_calls"
    (call,) = ours.choices[0].message.tool_calls
    assert call.function.name == "weather"
    jsonschema.validate(json.loads(call.function.arguments), CITY)

    chunks, _ = chat_with_both(twins, **request, tool_choice="required", stream=True)
    streamed = [part for chunk in chunks for part in chunk.choices[0].delta.tool_calls or []]
    assert "".join(part.function.arguments for part in streamed) == call.function.arguments

    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny."}
    after, _ = chat_with_both(twins, messages=[*messages, ours.choices[0].message, result], tools=[WEATHER])
    assert after.usage.prompt_tokens_details.cached_tokens >= ours.usage.prompt_tokens


def test_a_json_schema(twins):
    form = {"type": "json_schema", "json_schema": {"name": "trip", "schema": CITY, "strict": True}}
    for reply in chat_with_both(twins, response_format=form, max_tokens=100):
        jsonschema.validate(json.loads(reply.choices[0].message.content), CITY)


TEXT = {"prompt": "The capital of France is"} | GREEDY


@pytest.mark.parametrize(
    ("path", "body", "same"),
    [
        ("/v1/completions", TEXT, None),
        ("/v1/completions", TEXT | {"stream": True, "logprobs": 2}, None),
        ("/completion", TEXT | {"n_probs": 2, "max_tokens": 1, "return_tokens": True}, "tokens"),
        ("/completion", TEXT | {"stream": True, "return_progress": True, "cache_prompt": False}, None),
        ("/tokenize", {"content": "Hé <|im_end|>🙂", "with_pieces": True}, "tokens"),
        ("/tokenize", {"content": "Hé <|im_end|>", "parse_special": False}, "tokens"),
        ("/detokenize", {"tokens": [1, 504, 3575]}, "content"),
        ("/apply-template", {"messages": CAPITAL}, "prompt"),
        ("/slots/0?action=save", {"filename": "slot"}, None),
        ("/slots/0?action=erase", {}, None),
    ],
)
def test_other_posts(twins, path, body, same):
    for server in twins:
        server.post("/completion", "k", **TEXT | {"max_tokens": 1})
    ours, theirs = (server.post(path, "k", **body) for server in twins)
    assert_alike(ours, theirs)
    assert same is None or ours.json()[same] == theirs.json()[same]


@pytest.mark.parametrize("path", ["/health", "/v1/models", "/props", "/slots"])
def test_descriptions(twins, path):
    for server in twins:
        server.post("/completion", "k", **TEXT | {"max_tokens": 1})
    assert_alike(*(server.client.get(path, headers={"X-Api-Key": "k"}) for server in twins))


def test_metrics(twins):
    texts = [server.client.get("/metrics", headers={"X-Api-Key": "k"}).text for server in twins]
    ours, theirs = ({line for line in text.splitlines() if line.startswith("# TYPE")} for text in texts)
    assert theirs and theirs <= ours


@pytest.mark.parametrize(
    ("path", "key", "body", "status"),
    [
        ("/v1/chat/completions", "wrong", {"messages": CAPITAL}, 401),
        ("/v1/chat/completions", "k", {}, 400),
        ("/v1/chat/completions", "k", {"messages": "Hi"}, 400),
        ("/v1/chat/completions", "k", {"messages": CAPITAL, "response_format": {"type": "yaml"}}, 400),
        ("/v1/chat/completions", "k", {"messages": CAPITAL, "tools": [WEATHER], "tool_choice": "some"}, 400),
        ("/v1/chat/completions", "k", {"messages": [{"role": "user", "content": "word " * 800}]}, 400),
        ("/v1/chat/completions", "k", {"messages": [{"role": "user", "content": "word " * 800}], "stream": True}, 400),
        ("/completion", "k", {"prompt": [1, 99999]}, 400),
        ("/slots/0?action=save", "k", {"filename": "../out"}, 400),
        ("/slots/0?action=restore", "k", {"filename": "missing"}, 400),
        ("/slots/0?action=polish", "k", {}, 400),
        ("/v1/embeddings", "k", {"input": "Hi"}, 501),
        ("/nowhere", "k", {}, 404),
    ],
)
def test_errors_and_the_request_after_them(twins, path, key, body, status):
    ours, theirs = (server.post(path, key, **body) for server in twins)
    assert_alike(ours, theirs, status)
    assert ours.json()["error"]["type"] == theirs.json()["error"]["type"]
    if "word" in str(body):
        assert ours.json()["error"]["type"] == "exceed_context_size_error"
        assert "exceeds the available context size" in ours.json()["error"]["message"]
    assert twins[0].post("/completion", "k", **TEXT | {"max_tokens": 1}).json()["content"] == " Paris"
