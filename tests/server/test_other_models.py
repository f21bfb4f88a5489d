import base64

import pytest
from openai import OpenAI

CHAT = "/v1/chat/completions"


def showing(data, question="What is it?"):
    url = "data:image/png;base64," + base64.b64encode(data).decode()
    return [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]


@pytest.mark.parametrize("family", ["qwen2vl", "gemma3"])
def test_a_picture_is_read_once_and_never_taken_for_another(kvsift, serve, converse, picture, family):
    server = serve(
        "--mmproj",
        kvsift.family(f"{family}-mmproj"),
        "--method",
        "elastic",
        "--ratio",
        0.5,
        model=kvsift.family(family),
    )
    assert server.client.get("/props").json()["modalities"]["vision"]
    red, blue = picture().read_bytes(), picture(colour="blue").read_bytes()
    talk = converse()
    first = talk.say(server, showing(red))
    assert first["kv_cache"]["ratio"] > 0.3
    assert talk.say(server, "Why?")["timings"]["cache_n"] >= first["usage"]["prompt_tokens"] > 144
    assert converse().say(server, showing(red, "Who drew it?"))["timings"]["cache_n"] > 144
    assert converse().say(server, showing(blue))["timings"]["cache_n"] < 144


def test_a_bad_picture_gets_400_and_the_next_request_works(kvsift, serve, picture):
    server = serve("--mmproj", kvsift.family("qwen2vl-mmproj"), model=kvsift.family("qwen2vl"))
    whole = picture().read_bytes()
    for content, saying in [
        (showing(whole[:-50]), "cut off"),
        (showing(whole[:41] + bytes(200) + whole[241:]), "damaged"),
        ([{"type": "image_url", "image_url": {"url": f"{server.url}/health"}}], "fetches no other"),
    ]:
        reply = server.post(CHAT, messages=[{"role": "user", "content": content}])
        assert (reply.status_code, saying in reply.json()["error"]["message"]) == (400, True), reply.text
    client = OpenAI(base_url=f"{server.url}/v1", api_key="none")
    reply = client.chat.completions.create(
        model="any", messages=[{"role": "user", "content": showing(whole)}], max_tokens=2
    )
    assert reply.usage.prompt_tokens > 165


@pytest.mark.parametrize("family", ["gemma2", "lfm2"])
def test_windows_and_recurrent_states_go_through_checkpoints(kvsift, serve, family):
    server = serve("-ctk", "f32", "-ctv", "f32", model=kvsift.family(family))
    messages = []
    for turn in range(3):
        messages.append({"role": "user", "content": kvsift.prose(500 * turn, 500)})
        reply = server.chat(messages)
        messages.append({"role": "assistant", "content": "I see."})
    assert reply["timings"]["cache_n"] > 0.6 * reply["usage"]["prompt_tokens"]
    edited = [*messages[:2], {"role": "user", "content": messages[2]["content"][:-30]}]
    reused, fresh = (server.chat(edited, cache_prompt=cached, logprobs=True) for cached in (True, False))
    assert reused["timings"]["cache_n"] > fresh["timings"]["cache_n"] == 0
    got, expected = (
        [token["logprob"] for token in one["choices"][0]["logprobs"]["content"]] for one in (reused, fresh)
    )
    assert got == pytest.approx(expected, abs=2e-3)
