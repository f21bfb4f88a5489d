"""A model's words, in each family's format, are sorted as llama-server sorts them."""

import json

import pytest
from parrot import write_parrot

ASK = [{"role": "user", "content": "Weather in Rome?"}]
ROME = '{"city": "Rome", "days": 2}'
HERMES = f'<tool_call>\n{{"name": "weather", "arguments": {ROME}}}\n</tool_call>'
HARMONY = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>"
BAR, LOW = "\uff5c", "\u2581"
DEEPSEEK = f"<|tool_calls_begin|><|tool_call_begin|>weather<|tool_sep|>{ROME}<|tool_call_end|><|tool_calls_end|>"
DSML = (
    '<|DSML|tool_calls>\n<|DSML|invoke name="weather">\n'
    '<|DSML|parameter name="city" string="true">Rome</|DSML|parameter>\n'
    '<|DSML|parameter name="days" string="false">2</|DSML|parameter>\n</|DSML|invoke>\n</|DSML|tool_calls>'
)
XML = "<function=weather>\n<parameter=city>\nRome\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>"
PAIRS = "<arg_key>city</arg_key><arg_value>Rome</arg_value><arg_key>days</arg_key><arg_value>2</arg_value>"

# A template, what the model writes, and the reasoning, content and number of calls in that.
REPLIES = [
    ("Qwen-Qwen3-0.6B", f"<think>\nHm.\n</think>\n\nWait.\n{HERMES}\n{HERMES}", "Hm.", "Wait.", 2),
    (
        "Qwen-Qwen3-0.6B",
        "<think>\nA <tool_call> is no use.\n</think>\n\nSunny.",
        "A <tool_call> is no use.",
        "Sunny.",
        0,
    ),
    ("Qwen3.5-4B", f"Hm.\n</think>\n\n<tool_call>\n{XML}\n</tool_call>", "Hm.", "", 1),
    ("meta-llama-Llama-3.1-8B-Instruct", f'{{"name": "weather", "parameters": {ROME}}}', "", "", 1),
    ("meta-llama-Llama-3.1-8B-Instruct", "Sunny.", "", "Sunny.", 0),
    (
        "google-gemma-4-31B-it",
        '<|channel>thought\nHm.<channel|><|tool_call>call:weather{city:<|"|>Rome<|"|>,days:2}<tool_call|>',
        "Hm.",
        "",
        1,
    ),
    ("google-gemma-4-31B-it", "<|channel>thought\nHm.<channel|>Sunny.", "Hm.", "Sunny.", 0),
    ("mistralai-Ministral-3-14B-Reasoning-2512", f"[THINK]Hm.[/THINK][TOOL_CALLS]weather[ARGS]{ROME}", "Hm.", "", 1),
    (
        "mistralai-Mistral-Nemo-Instruct-2407",
        f'[TOOL_CALLS][{{"name": "weather", "arguments": {ROME}, "id": "abcdefghi"}}]',
        "",
        "",
        1,
    ),
    (
        "openai-gpt-oss-120b",
        f"{HARMONY}commentary to=functions.weather <|constrain|>json<|message|>{ROME}",
        "Hm.",
        "",
        1,
    ),
    ("openai-gpt-oss-120b", f"{HARMONY}final<|message|>Sunny.", "Hm.", "Sunny.", 0),
    ("GLM-4.7-Flash", f"Hm.</think><tool_call>weather{PAIRS}</tool_call>", "Hm.", "", 1),
    ("deepseek-ai-DeepSeek-V3.1", "Hm.</think>" + DEEPSEEK.replace("|", BAR).replace("_", LOW), "Hm.", "", 1),
    ("deepseek-ai-DeepSeek-V4", "Hm.</think>\n\n" + DSML.replace("|", BAR), "Hm.", "", 1),
]


@pytest.fixture
def parrots(kvsift, both, tmp_path):
    """Both servers, with a model that answers the request with the text."""

    def start(template, text, request, *flags):
        _, stock = both(f"{template}.jinja")
        prompt = stock.post("/apply-template", **request).json()["prompt"]
        before, script = (stock.post("/tokenize", content=part).json()["tokens"] for part in (prompt, text))
        model = write_parrot(tmp_path / "parrot.gguf", kvsift.templates, 1 + len(before), script)
        return both(f"{template}.jinja", *flags, model=model)

    return start


def sorted_parts(message):
    calls = [
        (call["function"]["name"], json.loads(call["function"]["arguments"])) for call in message.get("tool_calls", [])
    ]
    return message.get("reasoning_content", ""), message["content"], calls


def streamed(server, request):
    message = {"content": "", "reasoning_content": "", "tool_calls": []}
    for line in server.post("/v1/chat/completions", **request, stream=True).text.splitlines():
        delta = json.loads(line[6:])["choices"][0]["delta"] if line.startswith("data: {") else {}
        for name in ("content", "reasoning_content"):
            message[name] += delta.get(name) or ""
        for part in delta.get("tool_calls", []):
            if part["index"] == len(message["tool_calls"]):
                message["tool_calls"].append(part)
            else:
                message["tool_calls"][part["index"]]["function"]["arguments"] += part["function"]["arguments"]
    return message


@pytest.mark.parametrize(
    ("template", "text", "reasoning", "content", "calls"), REPLIES, ids=[row[0] for row in REPLIES]
)
def test_reasoning_and_calls(parrots, weather, template, text, reasoning, content, calls):
    request = {"messages": ASK, "tools": [weather], "temperature": 0, "max_tokens": 250}
    servers = parrots(template, text, request)
    ours, theirs = (server.chat(**request)["choices"][0] for server in servers)
    parts = sorted_parts(ours["message"])
    assert (parts, ours["finish_reason"]) == (sorted_parts(theirs["message"]), theirs["finish_reason"])
    assert (parts[0].strip(), parts[1].strip(), parts[2]) == (
        reasoning,
        content,
        [("weather", json.loads(ROME))] * calls,
    )
    assert sorted_parts(streamed(servers[0], request)) == parts
    if "abcdefghi" in text:
        assert ours["message"]["tool_calls"][0]["id"] == "abcdefghi"


@pytest.mark.parametrize(
    ("flags", "fields", "reasoning"),
    [
        (["--reasoning-format", "none"], {}, False),
        (["--reasoning-format", "none"], {"reasoning_format": "deepseek"}, True),
        (["--reasoning-budget", 3], {}, True),
        (["--reasoning-budget", 0], {}, False),
        ([], {"reasoning_budget_tokens": 2}, True),
        (["--chat-template-kwargs", '{"enable_thinking": false}'], {}, False),
    ],
)
def test_the_reasoning_flags(parrots, flags, fields, reasoning):
    request = {"messages": ASK, "temperature": 0, "max_tokens": 50}
    servers = parrots("Qwen3.5-4B", "One two three four five six.\n</think>\n\nSunny.", request, *flags)
    ours, theirs = (sorted_parts(server.chat(**request, **fields)["choices"][0]["message"]) for server in servers)
    assert ours == theirs
    assert bool(ours[0]) == reasoning


def test_a_grammar_holds_a_call_to_its_schema(parrots, weather):
    request = {"messages": ASK, "tools": [weather], "temperature": 0, "max_tokens": 30}
    servers = parrots("Qwen-Qwen2.5-7B-Instruct", HERMES.replace("weather", "whether"), request)
    for server in servers:
        assert "whether" not in json.dumps(server.chat(**request, logprobs=True)["choices"][0]["message"])


def test_a_cut_off_call_loses_no_earlier_one(parrots, weather):
    request = {"messages": ASK, "tools": [weather], "temperature": 0, "max_tokens": 250}
    ours, _ = parrots("Qwen-Qwen2.5-7B-Instruct", f"{HERMES}\n{HERMES}", request)
    whole = ours.chat(**request)["usage"]["completion_tokens"]
    choice = ours.chat(**request | {"max_tokens": whole - 10})["choices"][0]
    assert (sorted_parts(choice["message"]), choice["finish_reason"]) == (
        ("", "", [("weather", json.loads(ROME))]),
        "length",
    )
