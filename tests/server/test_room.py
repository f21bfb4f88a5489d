"""What the server does when memory or disk is short."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tools.server_process import wait_until, with_small_disk

MIB = 1 << 20
F32 = ("-ctk", "f32", "-ctv", "f32")
GREEDY = {"temperature": 0, "ignore_eos": True}


def at_once(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = list(pool.map(lambda request: server.post("/completion", **request), requests))
    assert [reply.status_code for reply in replies] == [200] * len(requests), [reply.text for reply in replies]
    return [reply.json() for reply in replies]


def test_requests_wait_for_the_disk(kvsift, serve):
    requests = [GREEDY | {"prompt": f"{n} {kvsift.prose(900 * n, 3500)}", "n_predict": 8} for n in range(6)]
    got = at_once(serve(*F32, "--kv-memory", "1MiB", "--spill-size", "3MiB"), requests)
    assert [reply["content"] for reply in got] == [reply["content"] for reply in at_once(serve(*F32), requests)]


@pytest.mark.parametrize("missing", [["TMPDIR"], ["TMPDIR", "HOME", "XDG_CACHE_HOME"]])
def test_replies_that_fit_one_at_a_time_all_finish(serve, tmp_path, missing):
    flags = ("--method", "none") if "HOME" in missing else ()
    server = serve("--kv-memory", "1MiB", *flags, environment=dict.fromkeys(missing, "/proc/none"))
    replies = at_once(server, [GREEDY | {"prompt": f"Once {n}", "n_predict": 700} for n in range(4)])
    assert [(reply["tokens_predicted"], reply["truncated"]) for reply in replies] == [(700, False)] * 4


def test_a_reply_that_can_never_fit_is_refused_at_once(serve):
    reply = serve("--method", "none", "--kv-memory", "400KiB").post("/completion", prompt="Once", n_predict=1000)
    assert reply.status_code == 400
    assert "a reply of 1000" in reply.text and "--kv-memory" in reply.text


def test_idle_caches_leave_a_small_disk_its_headroom(kvsift, serve, tmp_path):
    folder = tmp_path / "small"
    server = serve(*F32, "--kv-memory", "600KiB", "--spill-dir", folder, within=with_small_disk(folder, 8 * MIB))
    for n in range(30):
        # Of 1.5 MiB, 0.9 cannot be in memory. How much more is written depends on the drafts, which follow the clock.
        (reply,) = at_once(server, [{"prompt": f"{n} {kvsift.prose(200 * n, 4500)}", "n_predict": 2}])
        assert reply["kv_cache"]["disk_bytes"] > 0.8 * MIB
        assert server.metric("kvsift:spilled_bytes") <= 7.5 * MIB
    assert server.metric("kvsift:spilled_bytes") > 5 * MIB


@pytest.mark.parametrize("is_stored", [False, True])
def test_idle_caches_leave_descriptors_for_the_rest(kvsift, serve, tmp_path, is_stored):
    flags = ("--cache-dir", tmp_path) if is_stored else ("--kv-memory", "400KiB")
    server = serve(*flags, within=("prlimit", "--nofile=64"))
    for n in range(40):
        at_once(server, [{"prompt": f"{n} {kvsift.prose(200 * n, 3000)}", "n_predict": 2}])
    assert server.metric("kvsift:failed_saves_total") == 0


def test_a_prompt_that_is_cut_off_keeps_what_was_read(kvsift, serve):
    server = serve("-ub", 32, model=kvsift.demo)
    request = {"prompt": kvsift.prose(0, 4000), "n_predict": 1}
    with server.client.stream("POST", "/completion", json=request | {"stream": True, "return_progress": True}) as reply:
        events = (json.loads(line[6:])["prompt_progress"] for line in reply.iter_lines() if line)
        progress = next(event for event in events if event["processed"] > event["total"] / 2)
    wait_until(lambda: server.metric("llamacpp:requests_processing") == 0)
    assert progress["processed"] <= server.post("/completion", **request).json()["timings"]["cache_n"]


@pytest.mark.slow
def test_a_reply_that_passes_the_context_holds_up_no_other(kvsift, serve):
    server = serve("--context-shift", "--kv-memory", "32MiB", "-c", 1024, model=kvsift.demo)
    tokens = server.post("/tokenize", content=kvsift.prose(0, 9000)).json()["tokens"][:1000]

    def stream(**request):
        return server.client.stream("POST", "/completion", json=GREEDY | request | {"stream": True})

    def decoded():
        return [
            slot["next_token"][0]["n_decoded"] for slot in server.client.get("/slots").json() if slot["is_processing"]
        ]

    with stream(prompt=tokens) as long:
        events = (line for line in long.iter_lines() if line)
        next(events)
        with stream(prompt="Once") as other:
            wait_until(lambda: len(decoded()) == 2 and min(decoded()) > 0)
            before = decoded()
            assert max(before) < 24
            wait_until(lambda: max(decoded()) > 200)
            gains = [now - then for now, then in zip(decoded(), before, strict=True)]
            assert min(gains) >= 0.9 * max(gains)
            long.close()
            wait_until(lambda: len(decoded()) == 1)
            assert not other.is_closed
    wait_until(lambda: decoded() == [])
