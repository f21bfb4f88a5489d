"""Documents past the context, in a request."""

from concurrent.futures import ThreadPoolExecutor

import pytest

SKIM = {"method": "skim(room=120)"}
WHO = [{"role": "user", "content": "Who is the traveller?"}]
WHEN = [{"role": "user", "content": "When does he come back?"}]
WORDS = "root ::= [a-z] root"


@pytest.fixture
def documents(kvsift):
    return [{"name": "book.txt", "text": (kvsift.data / "time-machine.txt").read_text()[:30_000]}]


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_text_is_skimmed_only_on_request_and_read_once_for_each_key(serve, documents, tmp_path, is_stored):
    server = serve("-c", 512, "--api-key", "a,b", *(("--cache-dir", tmp_path) if is_stored else ()))
    server.client.headers["Authorization"] = "Bearer a"
    refusal = server.post("/v1/chat/completions", messages=WHO, documents=documents)
    assert (refusal.status_code, "`--method skim`" in refusal.text) == (400, True)

    def read(messages, **fields):
        before = server.metric("llamacpp:prompt_tokens_total")
        cache = server.chat(messages, documents=documents, kv_cache=SKIM, **fields)["kv_cache"]
        assert (cache["exact"], cache["method"]) == (False, SKIM["method"]) and 0 < cache["share_seen"] < 0.02
        return server.metric("llamacpp:prompt_tokens_total") - before

    first = read(WHO)
    assert first > 9000 and read(WHEN) < first / 4 and read(WHO) < 20
    assert read(WHO, key="b") > 9000


def test_the_answer_and_its_sources_are_those_of_ask(kvsift, serve, documents, tmp_path):
    (tmp_path / "a.txt").write_text(documents[0]["text"])
    flags = ("--method", SKIM["method"], "-c", 512, "--cache-dir", tmp_path / "kept", "--grammar", WORDS, "-n", 8)
    asked = kvsift.json("ask", "-m", kvsift.babbler, *flags, "-f", tmp_path / "a.txt", "-q", WHO[0]["content"])
    server = serve(*flags)
    documents[0]["name"] = ""
    reply = server.chat(WHO, documents=documents)
    assert reply["kv_cache"]["share_seen"] == asked["answers"][0]["share_seen"]
    assert reply["choices"][0]["message"]["content"] == asked["answers"][0]["text"]
    assert server.metric("llamacpp:prompt_tokens_total") < asked["cache"]["tokens_seen"] / 4
    source = server.post("/sources", messages=[*WHO, reply["choices"][0]["message"]], documents=documents).json()[
        "sources"
    ][0]
    assert source["text"] in documents[0]["text"].splitlines()[source["line"] - 1]
    assert server.chat(WHO)["kv_cache"]["exact"]


@pytest.mark.parametrize("is_stored", [False, True])
def test_erasing_the_conversation_erases_its_windows(serve, documents, tmp_path, is_stored):
    stored = ("--cache-dir", tmp_path / "kept") if is_stored else ()
    server = serve("-c", 512, "-np", 1, "--slot-save-path", tmp_path, *stored)
    server.chat(WHO, documents=documents, kv_cache=SKIM)
    server.chat(WHEN, documents=documents, kv_cache=SKIM)
    server.chat(WHO, documents=documents, kv_cache=SKIM)
    assert len(list(tmp_path.glob("kept/*"))) > 30 if is_stored else server.metric("kvsift:spilled_bytes") > 0
    assert server.post("/slots/0?action=erase").is_success
    assert (list(tmp_path.glob("kept/*")), server.metric("kvsift:spilled_bytes")) == ([], 0)


def test_several_skim_beside_other_requests_within_one_limit(kvsift, serve, documents):
    requests = [{"messages": one, "documents": documents, "kv_cache": SKIM} for one in (WHO, WHEN)]
    requests += [{"messages": [{"role": "user", "content": kvsift.prose(n, 900)}]} for n in (0, 900)]

    def answers(server, clients):
        with ThreadPoolExecutor(clients) as pool:
            return [reply["choices"] for reply in pool.map(lambda request: server.chat(**request), requests)]

    limited = serve("-c", 512, "--kv-memory", "600KiB")
    assert answers(limited, 4) == answers(serve("-c", 512), 1)
    assert limited.metric("kvsift:kv_memory_peak_bytes") <= 600 << 10


def test_windows_that_would_push_each_other_out_are_refused(serve, documents):
    reply = serve("-c", 512, "--cache-size", "1MiB").post(
        "/v1/chat/completions", messages=WHO, documents=documents, kv_cache=SKIM
    )
    assert (reply.status_code, "Give --cache-size 1GiB" in reply.text) == (400, True)
