"""Pins, checkpoints and health under templates other than the model's own."""

import json

import pytest

WORDS = {"grammar": "root ::= [a-z ] root"}


@pytest.mark.parametrize("template", ["Qwen3.5-4B", "openai-gpt-oss-120b", "google-gemma-4-31B-it"])
@pytest.mark.parametrize(
    ("family", "size"),
    [("qwen2", ("--method", "kvzip", "--budget", 400)), ("qwen35", ("--method", "kvzip", "--ratio", 0.5))],
)
def test_a_template_that_drops_earlier_thinking_reads_only_the_last_turn_again(kvsift, serve, template, family, size):
    flags = ["--chat-template-file", kvsift.templates / f"{template}.jinja", "--method", "snapkv", *size]
    server = serve(*flags, "--chat-template-kwargs", '{"preserve_reasoning": false}', model=kvsift.family(family))
    messages = [{"role": "user", "content": kvsift.prose(0, 3000) + "\n\nWho cooks?"}]
    for turn in range(4):
        reply = server.chat(messages, **WORDS, reasoning_format="none")
        assert turn == 0 or reply["timings"]["prompt_n"] < 220 < 900 < reply["timings"]["cache_n"]
        messages.append({"role": "assistant", "reasoning_content": f"Thought {turn}.", "content": "Ada does."})
        messages.append({"role": "user", "content": f"And on day {turn}?"})
    assert "Thought" not in server.post("/apply-template", messages=messages).json()["prompt"]


def test_a_system_prompt_and_tools_are_pinned_wherever_the_template_puts_them(kvsift, serve):
    """This one has both before the last of the user's messages."""
    flags = ["--chat-template-file", kvsift.templates / "mistralai-Mistral-Nemo-Instruct-2407.jinja"]
    server = serve(*flags, "--method", "snapkv", "--budget", 600, model=kvsift.polyglot)
    system, description = kvsift.prose(4000, 300), kvsift.prose(5000, 300)
    turns = [("system", system), ("user", kvsift.prose(0, 3000)), ("assistant", "Read."), ("user", "Who cooks?")]
    tools = [{"type": "function", "function": {"name": "look", "description": description}}]
    reply = server.chat([{"role": role, "content": text} for role, text in turns], tools=tools)
    least = len(server.post("/tokenize", content=system + description).json()["tokens"])
    assert least < reply["kv_cache"]["pinned"] < least + 90


def test_a_server_does_not_start_with_a_template_that_it_cannot_use(kvsift, tmp_path):
    command = ("serve", "-m", kvsift.babbler, "--port", 0)
    kvsift.refuses(*command, "--chat-template", "{% for %}", saying="cannot be used")
    kvsift.refuses(*command, "--chat-template", "{{ 'Hello' }}", saying="a user's text")
    kvsift.refuses(*command, "--chat-template-file", tmp_path / "missing", saying="missing")
    kvsift.refuses(*command, "--chat-template-kwargs", "{", saying="JSON object")
    kvsift.refuses(*command, "--reasoning-format", "loud", saying="deepseek")


def test_a_template_file_as_windows_saves_it(kvsift, serve, tmp_path):
    source = kvsift.templates / "Qwen3.5-4B.jinja"
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
    prompts = [
        serve("--chat-template-file", path).post("/apply-template", messages=[{"role": "user", "content": "Hi"}]).json()
        for path in (source, tmp_path / "saved")
    ]
    assert prompts == [{"prompt": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n"}] * 2


def test_a_reply_with_tools_and_a_schema_is_a_call_or_fits_the_schema(serve):
    server = serve()
    share = {"properties": {"share": {"type": "number", "minimum": 0, "maximum": 1}}, "required": ["share"]}
    tools = [{"type": "function", "function": {"name": "set", "parameters": share}}]
    request = {"tools": tools, "json_schema": share, "temperature": 5, "max_tokens": 200, "parallel_tool_calls": False}
    kinds = set()
    for seed in range(20):
        message = server.chat([{"role": "user", "content": "Hi"}], **request, seed=seed)["choices"][0]["message"]
        kinds.add("tool_calls" in message)
        text = message["tool_calls"][0]["function"]["arguments"] if "tool_calls" in message else message["content"]
        assert 0 <= json.loads(text)["share"] <= 1
    assert kinds == {True, False}


@pytest.mark.parametrize(
    ("flags", "has_tools"), [([], True), (["--chat-template", "llama3"], True), (["--jinja"], False)]
)
def test_a_template_without_tools_gets_them_unless_jinja_is_asked_for(serve, flags, has_tools):
    server = serve(*flags)
    schema = {"type": "object", "properties": {"at": {"enum": [1]}}, "required": ["at"]}
    tools = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in ("look", "leap")]
    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": tools}
    assert ("<tools>" in server.post("/apply-template", **request).json()["prompt"]) == has_tools
    named = {"type": "function", "function": {"name": "leap"}}
    (call,) = server.chat(**request, tool_choice=named, max_tokens=200)["choices"][0]["message"]["tool_calls"]
    assert (call["function"]["name"], "".join(call["function"]["arguments"].split())) == ("leap", '{"at":1}')
