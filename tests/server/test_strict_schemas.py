"""A reply to a strict schema is valid, or an error."""

import json

import jsonschema
import pytest

ASKED = [{"role": "user", "content": "Hello"}]


def asking(protocol, schema, is_strict=True):
    named = {"name": "a", "schema": schema, "strict": is_strict}
    return {
        "/v1/chat/completions": {"messages": ASKED, "response_format": {"type": "json_schema", "json_schema": named}},
        "/v1/responses": {"input": ASKED, "text": {"format": {"type": "json_schema", **named}}},
        "/v1/messages": {"messages": ASKED, "output_format": {"type": "json_schema", "schema": schema}},
    }[protocol] | {"max_tokens": 200, "temperature": 0}


def only(number, **rules):
    """Its grammar allows this one number, whatever the other rules say."""
    return {"type": "integer", "minimum": number, "maximum": number} | rules


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_an_invalid_value_is_an_error_that_names_the_keyword(serve, protocol, stream):
    server = serve()
    pair = {"type": "array", "items": only(1), "minItems": 2, "maxItems": 2, "uniqueItems": True}
    for schema, keyword in [(only(4, multipleOf=7), "multipleOf"), (pair, "uniqueItems")]:
        reply = server.post(protocol, **asking(protocol, schema), stream=stream)
        assert reply.status_code == (200 if stream else 500)
        assert f'the value breaks \\"{keyword}\\"' in reply.text
    reply = server.post(protocol, **asking(protocol, only(14, multipleOf=7)), stream=stream)
    assert (reply.status_code, "breaks" in reply.text) == (200, False)


def test_a_loose_schema_or_a_reply_that_is_cut_short_is_not_checked(serve):
    server, path = serve(), "/v1/chat/completions"
    reply = server.post(path, **asking(path, only(4, multipleOf=7), is_strict=False)).json()
    assert json.loads(reply["choices"][0]["message"]["content"]) == 4
    reply = server.post(path, **asking(path, {"type": "string", "minLength": 99}) | {"max_tokens": 2}).json()
    assert reply["choices"][0]["finish_reason"] == "length"


def test_a_strict_tool_is_held_to_its_parameters(serve):
    def call(number):
        parameters = {"type": "object", "properties": {"n": only(number, multipleOf=7)}, "required": ["n"]}
        tool = {"type": "function", "function": {"name": "count", "parameters": parameters, "strict": True}}
        return server.post("/v1/chat/completions", messages=ASKED, tools=[tool], tool_choice="required", max_tokens=400)

    server = serve()
    assert '/n breaks "multipleOf"' in call(4).json()["error"]["message"]
    assert json.loads(call(7).json()["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]) == {"n": 7}


@pytest.mark.parametrize("reasoning_format", ["deepseek", "none"])
def test_thoughts_are_no_part_of_the_value(kvsift, serve, reasoning_format):
    server = serve("--chat-template-file", kvsift.templates / "Qwen3.5-4B.jinja", model=kvsift.polyglot)
    path = "/v1/chat/completions"
    fields = {"reasoning_format": reasoning_format, "reasoning_budget_tokens": 4}
    reply = server.post(path, **asking(path, only(14, multipleOf=7)), **fields)
    assert reply.json()["choices"][0]["finish_reason"] == "stop", reply.text


RULES = [
    *({"type": name} for name in ("integer", "number", "string", "array", "object", ["null", "boolean"])),
    *({name: 2} for name in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")),
    *({name: 2} for name in ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")),
    {"multipleOf": 0.5},
    {"pattern": "^(?!b)[a-z]+$"},
    {"pattern": "^.$"},
    {"enum": [2.0, {"b": 2, "a": 1}]},
    {"const": [1, 1]},
    {"uniqueItems": True},
    {"prefixItems": [{"const": 1}], "items": {"minimum": 2}},
    {"contains": {"const": 1}, "maxContains": 1},
    {"contains": {"const": 2}, "unevaluatedItems": False},
    {"required": ["b"]},
    {"dependentRequired": {"a": ["b"]}},
    {"dependentSchemas": {"b": {"maxProperties": 1}}},
    {"propertyNames": {"const": "a"}},
    {"patternProperties": {"^a": {"type": "integer"}}, "additionalProperties": False},
    {"allOf": [{"properties": {"a": True}}], "unevaluatedProperties": {"type": "string"}},
    {"oneOf": [{"type": "integer"}, {"minimum": 2}]},
    {"anyOf": [{"type": "string"}, {"not": {"maxItems": 1}}]},
    {"if": {"type": "string"}, "then": {"minLength": 3}, "else": {"type": "array"}},
    {"$ref": "#/$defs/deep"},
    *({"format": name} for name in ("date", "ipv4", "ipv6", "email", "uuid")),
]
VALUES = [
    None,
    True,
    -4,
    2,
    2.5,
    3,
    "é",
    "ab",
    "bcd",
    [],
    [1, 1],
    [1, 2],
    [2],
    [[1], [1.0]],
    {"a": 1},
    {"a": 1, "b": 2},
]
TEXTS = [
    "2024-02-29",
    "2023-02-29",
    "10.0.0.255",
    "10.0.0.256",
    "1.2.3.4.",
    "::1",
    "1::2::3",
    "1:2:3:4:5:6:7::8",
    "a@b.org",
]


def test_the_verdict_is_that_of_jsonschema(serve):
    server, path = serve(), "/v1/chat/completions"
    deep = {"deep": {"type": ["array", "integer"], "items": {"$ref": "#/$defs/deep"}}}
    for rule in RULES:
        for value in TEXTS if "format" in rule else VALUES:
            # The grammar follows the constant, and passes over the rest.
            schema = {"const": value, "if": True, "then": rule, "$defs": deep}
            oracle = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
            reply = server.post(path, **asking(path, schema))
            assert reply.status_code == (200 if oracle.is_valid(value) else 500), (rule, value, reply.text)


def test_a_schema_that_cannot_be_checked_is_refused_by_its_cause(serve):
    server, path = serve(), "/v1/chat/completions"
    for rule, cause in [
        ({"pattern": "("}, "is not valid"),
        ({"pattern": "^(a|a?)+$"}, "takes too long"),
        ({"$ref": "#/then"}, "refers to itself"),
        ({"$ref": "other.json"}, "outside itself"),
    ]:
        reply = server.post(path, **asking(path, {"const": "a" * 40 + "b", "if": True, "then": rule}))
        assert (reply.status_code, cause in reply.text) == (400, True), reply.text
