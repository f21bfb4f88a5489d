"""The libraries that people use, as they come. The small model would not choose a tool, so it is told to."""

import os
from typing import Literal

import pytest
from pydantic import BaseModel

from tools.server_process import ServerProcess

# Or it would fetch a list of prices.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("clients")]

QUESTION = "What is the capital of France?"
ASKED = [{"role": "user", "content": QUESTION}]


class Capital(BaseModel):
    """The capital."""

    city: Literal["Paris", "Rome"]


SCHEMA = Capital.model_json_schema()
FUNCTION = {"name": "Capital", "description": "The capital.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}


@pytest.fixture(scope="module")
def url(kvsift):
    command = kvsift.command("serve", "-m", kvsift.demo, "--port", 0, "-t", 1, "--temp", 0, "-n", 40, "--api-key", "k")
    with ServerProcess(command) as server:
        yield server.url
        assert server.stop() == 0, server.log()


def test_openai_chat(url):
    import openai

    chat = openai.OpenAI(base_url=f"{url}/v1", api_key="k").chat.completions
    text = (
        chat.create(model="m", messages=ASKED, stop=".", store=True, reasoning_effort="low").choices[0].message.content
    )
    assert "Paris" in text
    with chat.stream(model="m", messages=ASKED, stop=".") as stream:
        assert stream.get_final_completion().choices[0].message.content == text
    assert isinstance(chat.parse(model="m", messages=ASKED, response_format=Capital).choices[0].message.parsed, Capital)
    called = chat.parse(
        model="m", messages=ASKED, tools=[openai.pydantic_function_tool(Capital)], tool_choice="required"
    )
    (call,) = called.choices[0].message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": "Yes."}
    assert isinstance(call.function.parsed_arguments, Capital)
    assert chat.create(model="m", messages=[*ASKED, called.choices[0].message, result]).choices[0].message.content


def test_openai_responses(url):
    import openai

    responses = openai.OpenAI(base_url=f"{url}/v1", api_key="k").responses
    first = responses.create(model="m", input=QUESTION, instructions="Be brief.")
    assert "Paris" in first.output_text
    openai.types.responses.Response.model_validate(first.to_dict())
    with responses.stream(model="m", input=QUESTION, instructions="Be brief.") as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        again = stream.get_final_response()
    assert ("".join(deltas), again.output_text) == (first.output_text, first.output_text)
    assert again.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 1
    assert (
        responses.input_tokens.count(model="m", input=QUESTION, instructions="Be brief.").input_tokens
        == first.usage.input_tokens
    )
    assert isinstance(responses.parse(model="m", input=QUESTION, text_format=Capital).output_parsed, Capital)
    tools = [{"type": "function"} | FUNCTION, {"type": "web_search"}]
    with responses.stream(
        model="m", input=ASKED, tools=tools, tool_choice={"type": "function", "name": "Capital"}
    ) as stream:
        (call,) = stream.get_final_response().output
    Capital.model_validate_json(call.arguments)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Yes."}
    assert responses.create(model="m", input=[*ASKED, call, result]).output_text
    cut = responses.create(model="m", input=QUESTION, max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    with pytest.raises(openai.BadRequestError, match="no response is stored"):
        responses.create(model="m", input=QUESTION, previous_response_id=first.id)


def test_anthropic(url):
    import anthropic

    messages = anthropic.Anthropic(base_url=url, api_key="k").messages
    request = {"model": "m", "max_tokens": 40, "messages": ASKED, "system": "Answer in a sentence."}
    first = messages.create(**request)
    assert ("Paris" in first.content[0].text, first.stop_reason) == (True, "end_turn")
    anthropic.types.Message.model_validate(first.to_dict())
    with messages.stream(**request) as stream:
        assert "".join(stream.text_stream) == first.content[0].text
        usage = stream.get_final_message().usage
    counted = messages.count_tokens(model="m", messages=ASKED, system=request["system"]).input_tokens
    assert (usage.input_tokens + usage.cache_read_input_tokens, usage.input_tokens <= 1) == (counted, True)
    assert isinstance(messages.parse(**request, output_format=Capital).parsed_output, Capital)
    assert messages.create(**request, stop_sequences=["Paris"]).stop_sequence == "Paris"
    tools = [{"name": "Capital", "input_schema": SCHEMA}]
    with messages.stream(**request, tools=tools, tool_choice={"type": "tool", "name": "Capital"}) as stream:
        called = stream.get_final_message()
    (use,) = called.content
    assert (called.stop_reason, set(use.input)) == ("tool_use", {"city"})
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": use.id, "content": "Yes."}]}
    assert messages.create(**request | {"messages": [*ASKED, {"role": "assistant", "content": [use]}, result]}).content
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        messages.create(**request | {"system": "A word. " * 4000})
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        anthropic.Anthropic(base_url=url, api_key="wrong").messages.create(**request)
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "authentication_error")


@pytest.mark.parametrize("responses", [False, True])
def test_langchain(url, responses):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(base_url=f"{url}/v1", api_key="k", model="m", use_responses_api=responses)
    text = model.invoke(QUESTION).text
    assert "Paris" in text
    assert "".join(chunk.text for chunk in model.stream(QUESTION)) == text
    assert isinstance(model.with_structured_output(Capital).invoke(QUESTION), Capital)
    (call,) = model.bind_tools([Capital], tool_choice="Capital").invoke(QUESTION).tool_calls
    Capital(**call["args"])


@pytest.mark.parametrize("kind", ["OpenAIChatModel", "OpenAIResponsesModel"])
def test_pydantic_ai(url, kind):
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models import openai
    from pydantic_ai.providers.openai import OpenAIProvider

    def agent(**options):
        return Agent(getattr(openai, kind)("m", provider=OpenAIProvider(base_url=f"{url}/v1", api_key="k")), **options)

    text = agent().run_sync(QUESTION).output
    assert "Paris" in text
    assert "".join(agent().run_stream_sync(QUESTION).stream_text(delta=True)) == text
    # By default it asks for the output as a tool's call.
    for output in (Capital, NativeOutput(Capital)):
        assert isinstance(agent(output_type=output).run_sync(QUESTION).output, Capital)


@pytest.mark.parametrize(("provider", "path"), [("openai", "/v1"), ("anthropic", "")])
def test_litellm(url, provider, path):
    import litellm

    def complete(**options):
        return litellm.completion(model=f"{provider}/m", api_base=url + path, api_key="k", messages=ASKED, **options)

    text = complete().choices[0].message.content
    assert "Paris" in text
    assert "".join(chunk.choices[0].delta.content or "" for chunk in complete(stream=True)) == text
    Capital.model_validate_json(complete(response_format=Capital).choices[0].message.content)
    (call,) = complete(tools=[TOOL], tool_choice="required").choices[0].message.tool_calls
    Capital.model_validate_json(call.function.arguments)
