"""An answer does not depend on what the server has kept, or on how long anything took."""

import signal
import threading

import pytest

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 20}, "colours": {"type": "array", "maxItems": 4}},
    "required": ["name", "colours"],
}


def weighed(reply):
    return [(token["token"], token["logprob"]) for token in reply["choices"][0]["logprobs"]["content"]]


@pytest.mark.parametrize("flags", [(), ("--method", "knorm", "--budget", 2000)], ids=["exact", "evicting"])
def test_a_turn_after_a_reply_under_a_schema_runs_on_its_own_tokens(kvsift, serve, flags):
    server = serve(*flags, model=kvsift.demo_f32)
    messages = [{"role": "user", "content": "Describe a parrot in JSON."}]
    first = server.chat(messages, json_schema=SCHEMA, max_tokens=60, temperature=0, logprobs=True)
    text = first["choices"][0]["message"]["content"]
    pieces = server.post("/tokenize", content=text, with_pieces=True).json()["tokens"]
    assert [token["piece"] for token in pieces] != [piece for piece, _ in weighed(first) if piece], text
    messages += [first["choices"][0]["message"], {"role": "user", "content": "And a crow?"}]
    warm, cold = (
        server.chat(messages, max_tokens=12, temperature=0, logprobs=True, cache_prompt=on) for on in (True, False)
    )
    assert warm["timings"]["cache_n"] >= first["usage"]["prompt_tokens"]
    assert warm["kv_cache"]["tokens_seen"] == cold["kv_cache"]["tokens_seen"]
    assert flags or weighed(warm) == weighed(cold)


def test_a_seeded_answer_stays_the_same_when_passes_stall(kvsift, serve):
    """The length of a draft follows the times of earlier passes, which a slow disk stretches in this way."""
    server = serve("--kv-memory", "4MiB", model=kvsift.demo)
    messages = [{"role": "user", "content": f"{kvsift.prose(0, 2000)}\n\nSummarise this."}]

    def answer():
        return weighed(server.chat(messages, max_tokens=40, temperature=0.8, seed=1, logprobs=True, ignore_eos=True))

    def stall():
        while not is_over.wait(0.15):
            server.process.send_signal(signal.SIGSTOP)
            is_over.wait(0.15)
            server.process.send_signal(signal.SIGCONT)

    expected, is_over = answer(), threading.Event()
    staller = threading.Thread(target=stall)
    staller.start()
    try:
        assert answer() == expected
    finally:
        is_over.set()
        staller.join()
