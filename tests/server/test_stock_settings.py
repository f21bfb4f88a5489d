"""llama-server's command lines and settings, with its own tokens as the reference."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tools.server_process import ServerProcess, free_port, wait_until
from tools.upstream_suite import MARKS_OF_INFILL, write_adapter

HELLO = [{"role": "user", "content": "Hello"}]
EXACT = ("-t", 1, "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", 2048)


@pytest.fixture
def both(kvsift):
    """The same command line for kvsift, with no command, and for llama-server."""
    servers = []

    def start(*flags, environment=None):
        for program in (kvsift.path, kvsift.llama_server):
            command = [program, "-m", kvsift.family("llama3"), "--port", free_port(), *EXACT, *flags]
            servers.append(ServerProcess(command, os.environ | (environment or {})))
        return servers[-2:]

    yield start
    assert [server.stop() for server in servers] == [0] * len(servers)


def tokens_of(server, path="/completion", **fields):
    reply = server.post(
        path, **{"prompt": "Once upon a time", "n_predict": 16, "seed": 3, "return_tokens": True} | fields
    )
    assert reply.is_success, reply.text
    return [one["tokens"] for one in reply.json()] if isinstance(reply.json(), list) else reply.json()["tokens"]


def chances_of(server, prompt, **fields):
    """What the samplers leave to draw from. llama-server gives none with a token that ends within a character."""
    fields |= {"prompt": prompt, "n_predict": 1, "n_probs": 100, "post_sampling_probs": True}
    drawn = server.post("/completion", **fields).json().get("completion_probabilities", [])
    return {token["id"]: token["prob"] for one in drawn for token in one["top_probs"]}


def assert_same_chances(ours, theirs, text, **settings):
    """At each token of llama-server's reply."""
    prompt = theirs.post("/tokenize", content=text, add_special=True).json()["tokens"]
    reply = tokens_of(theirs, prompt=prompt, **settings)
    unseen = 0
    for length in range(len(reply)):
        start = prompt + reply[:length]
        seed = next((seed for seed in range(50) if chances_of(theirs, start, seed=seed, **settings)), None)
        if seed is None:
            # Only such tokens are left, so there is no list to compare.
            unseen += 1
            continue
        got, expected = (chances_of(server, start, seed=seed, **settings) for server in (ours, theirs))
        assert got == pytest.approx(expected, abs=1e-4), (settings, length)
    assert unseen <= len(reply) / 2


def test_every_sampler_leaves_the_same_chances(both):
    ours, theirs = both("-np", 3)
    few = {"logit_bias": [[token, 20] for token in (70, 71, 72)], "n_predict": 40}
    drawn = []
    for settings in [
        few,
        few | {"dry_multiplier": 2, "dry_allowed_length": 1, "dry_sequence_breakers": ["x"]},
        {},
        {"xtc_probability": 0.9, "xtc_threshold": 0.02},
        {"dynatemp_range": 0.7, "dynatemp_exponent": 3, "temperature": 2},
        {"top_n_sigma": 0.5, "top_p": 7},
        {"samplers": "t"},
    ]:
        assert_same_chances(ours, theirs, "Once upon a time", **settings)
        drawn.append(str(tokens_of(theirs, **settings)))
    assert len(set(drawn)) == len(drawn)
    # These make their own draws.
    for settings in [
        {"mirostat": 1},
        {"mirostat": 2, "mirostat_tau": 9},
        {"samplers": ["top_k", "adaptive_p"], "adaptive_target": 0.02},
        {"mirostat": 2, "n": 3},
        {"mirostat": 2, "prompt": ["One", [70, 71], "Three"]},
    ]:
        assert tokens_of(ours, **settings) == tokens_of(theirs, **settings), settings


def test_flags_and_variables_mean_the_same(both, tmp_path):
    flags = (
        "-b 64 -tb 1 --rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 512 --top_k 5 --top-k 3 -cram 0 -kvu -l 70+1"
    )
    log = tmp_path / "log"
    ours, theirs = both(*flags.split(), environment={"LLAMA_ARG_N_PREDICT": "9", "LLAMA_ARG_ROPE_FREQ_BASE": "500"})
    plain, _ = both("--top-k", 3, "-n", 9, "-l", "70+1")

    def chances(server):
        reply = server.post("/completion", prompt="Once upon a time. " * 30, seed=3, n_probs=1, mirostat=2).json()
        return [token["logprob"] for token in reply["completion_probabilities"]]

    assert_same_chances(ours, theirs, "Once upon a time. " * 30)
    assert chances(ours) == pytest.approx(chances(theirs), abs=1e-4)
    assert chances(ours) != pytest.approx(chances(plain), abs=1e-3)
    assert "ignored: --flash-attn, --threads-batch, --cache-ram, --kv-unified\n" in ours.log()
    with ServerProcess([*ours.process.args[:3], "--port", 0, "--mlock", "--no-mmap", "-v", "--log-file", log]) as older:
        older.post("/completion", prompt=[])
        wait_until(lambda: '"POST /completion" 400 "the prompt is empty."\n' in log.read_text())
        assert "llama3.gguf" not in Path(f"/proc/{older.process.pid}/maps").read_text()


def test_drafters_give_the_tokens_that_llama_server_gives(both, kvsift):
    request = {"prompt": "Once upon a time. " * 30, "n_predict": 40, "temperature": 0, "return_tokens": True}
    ours, theirs = both("--spec-type", "draft-simple", "-md", kvsift.family("llama3"), "--spec-draft-n-max", 4)
    reply = ours.post("/completion", **request).json()
    assert reply["tokens"] == theirs.post("/completion", **request).json()["tokens"]
    assert reply["timings"]["draft_n_accepted"] > 0
    assert "--spec" not in ours.log()
    assert [one.client.get("/slots").json()[0]["speculative"] for one in (ours, theirs)] == [True, True]


@pytest.mark.parametrize(
    ("flags", "drafts"),
    [
        ("--spec-default", True),
        ("--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 8", True),
        ("--spec-type ngram-mod --spec-ngram-mod-n-match 24", False),
        ("--spec-type none", False),
        ("--spec-type draft-eagle3 -md missing.gguf --no-lookup", False),
    ],
)
def test_n_gram_flags_bound_the_lookup(kvsift, flags, drafts):
    with ServerProcess([kvsift.path, "-m", kvsift.babbler, "--port", 0, *flags.split()]) as server:
        # No match grows as long as 24 tokens.
        reply = server.post("/completion", prompt=[70] * 12, n_predict=11, logit_bias=[[70, 99]]).json()
        assert (reply["timings"].get("draft_n", 0) > 0) == drafts
        assert ("ignored: --spec-type draft-eagle3" in server.log()) == ("eagle3" in flags)


def test_a_flag_whose_loss_would_change_answers_is_refused(kvsift):
    for flags, saying in [
        (("--control-vector", "a.gguf"), "answers would be others"),
        (("--rope-scaling", "x"), "cannot be"),
    ]:
        kvsift.refuses("-m", kvsift.babbler, "--port", 0, *flags, saying=saying)


def test_infill_gives_the_same_prompt_and_stops_at_the_same_indent(both):
    ours, theirs = both("--override-kv", MARKS_OF_INFILL, "-b", 64, "-np", 1)
    gap = {"input_prefix": "def f():\n" * 20, "input_suffix": "\nreturn\n" * 9, "input_extra": [{"text": "import os"}]}
    prompts = [server.post("/infill", **gap, n_predict=8).json()["prompt"] for server in (ours, theirs)]
    assert prompts[0] == prompts[1]
    lines = {"grammar": r'root ::= "a\n  b\n  c\nd\ne"', "n_indent": 2, "n_predict": 30}
    assert ours.post("/infill", **gap, **lines).json()["content"] == "a\n  b\n  c\n"


def test_a_request_has_its_own_adapter_scales_and_caches(kvsift, both, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ours, theirs = both("-m", kvsift.babbler, "--lora", write_adapter(""), "--temp", 0, "-np", 3)
    scales = [[{"id": 0, "scale": scale}] for scale in (0, 0.3, 1)] * 2
    with ThreadPoolExecutor(3) as pool:
        got = list(pool.map(lambda lora: tokens_of(ours, lora=lora), scales))
    assert got == [tokens_of(theirs, lora=lora) for lora in scales]
    assert got[0] != got[1] != got[2] == tokens_of(ours)
    assert ours.client.post("/lora-adapters", json=scales[0]).is_success
    assert (ours.client.get("/lora-adapters").json()[0]["scale"], tokens_of(ours)) == (0, got[0])


def test_copies_read_their_prompt_once(kvsift, serve):
    server = serve()
    reply = server.chat(
        [{"role": "user", "content": kvsift.prose(0, 1500)}], n=4, temperature=1, seed=1, ignore_eos=True
    )
    assert len({choice["message"]["content"] for choice in reply["choices"]}) == 4
    assert (server.metric("llamacpp:prompt_tokens_total"), 32) == (
        reply["usage"]["prompt_tokens"],
        reply["usage"]["completion_tokens"],
    )


def test_unknown_fields_are_logged_once_and_loose_schemas_served(serve):
    server = serve()
    schema = {"type": "array", "maxItems": 9999, "uniqueItems": True, "items": {"type": "string", "format": "email"}}
    for _ in range(2):
        reply = server.chat([HELLO[0] | {"mood": 1}], json_schema=schema, store=True, temprature=1)
        assert reply["choices"][0]["message"]["content"].startswith("[")
    assert [server.log().count(name) for name in ('"temprature"', '"messages[].mood"', '"store"')] == [1, 1, 1]


@pytest.mark.parametrize("family", ["llama3", "qwen2"])
def test_moved_entries_give_llama_servers_probabilities(kvsift, both, family):
    start, gone, rest = (list(range(first, first + size)) for first, size in [(10, 20), (100, 77), (200, 150)])

    def weigh(server, prompt, **fields):
        reply = server.post("/completion", prompt=prompt, n_predict=1, n_probs=100, temperature=0, **fields).json()
        top = reply["completion_probabilities"][0]["top_logprobs"]
        return reply["timings"]["prompt_n"], {one["id"]: one["logprob"] for one in top}

    def distance(a, b):
        return math.dist(*([one[token] for token in a.keys() & b.keys()] for one in (a, b)))

    results = []
    for server in both("--cache-reuse", 64, "-np", 1, "-m", kvsift.family(family)):
        weigh(server, start + gone + rest)
        results.append(weigh(server, [*start, *rest, 7]))
    exact = weigh(server, [*start, *rest, 7], cache_prompt=False)[1]
    (our_count, ours), (their_count, theirs) = results
    assert our_count == their_count == 1
    assert distance(ours, theirs) < 0.1 * distance(exact, theirs)
