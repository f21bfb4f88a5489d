"""Each of llama.cpp's chat templates gives llama-server's prompt for the sorted tools, or is refused by both."""

from pathlib import Path

import pytest

TEMPLATES = sorted((Path(__file__).parents[2] / "build/llama/source/models/templates").glob("*.jinja"))
assert len(TEMPLATES) >= 77

SYSTEM = {"role": "system", "content": "Be brief.\n"}
HELLO = {"role": "user", "content": ' Héllo, "you" <b>\n'}
THOUGHT = {"role": "assistant", "content": "Hi.", "reasoning_content": "A greeting."}
ASK = {"role": "user", "content": "Weather in Rome?"}
FUNCTION = {"name": "weather", "arguments": '{"city": "Rome", "days": 2}'}
CALL = {
    "role": "assistant",
    "content": None,
    "tool_calls": [{"id": "abcdefghi", "type": "function", "function": FUNCTION}],
}
RESULT = {"role": "tool", "tool_call_id": "abcdefghi", "name": "weather", "content": '{"sky": "clear"}'}
PARTS = {"role": "user", "content": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]}
WRAPPED = {"role": "user", "content": "<tool_response>\nclear\n</tool_response>"}
SCHEMA = {
    "type": "json_schema",
    "json_schema": {"name": "n", "schema": {"type": "object", "properties": {"a": {"type": "string"}}}},
}


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_the_same_prompt(both, weather, template):
    ours, theirs = both(template.name)
    assert (ours is None) == (theirs is None)
    if ours is None:
        return
    bare = {"type": "function", "function": {"name": "now"}}
    requests = [
        {"messages": [HELLO]},
        {"messages": [SYSTEM, HELLO, THOUGHT, ASK]},
        {"messages": [SYSTEM, HELLO, THOUGHT, ASK], "chat_template_kwargs": {"enable_thinking": False}},
        {
            "messages": [HELLO, THOUGHT, ASK],
            "chat_template_kwargs": {"preserve_reasoning": False, "reasoning_effort": "high"},
        },
        {"messages": [HELLO, {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nHi."}, WRAPPED]},
        {"messages": [HELLO, {"role": "assistant", "content": "Well,"}]},
        {"messages": [HELLO], "add_generation_prompt": False},
        {"messages": [HELLO], "response_format": SCHEMA},
        {"messages": [PARTS]},
        {"messages": [ASK], "tools": [weather]},
        {"messages": [SYSTEM, ASK], "tools": [weather, bare], "tool_choice": "none"},
        {"messages": [SYSTEM, ASK, CALL, RESULT], "tools": [weather]},
        {"messages": [ASK, CALL | {"reasoning_content": "Look."}, RESULT, THOUGHT, HELLO], "tools": [weather]},
    ]
    for request in requests:
        got = ours.post("/apply-template", **request)
        request.get("tools", []).sort(key=lambda tool: tool["function"]["name"])
        expected = theirs.post("/apply-template", **request)
        assert got.json().get("prompt") == expected.json().get("prompt"), (request, got.text, expected.text)
        assert got.status_code == (200 if expected.is_success else 400)
