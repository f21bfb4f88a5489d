import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor

from tools.server_process import wait_until

MIB = 1 << 20
ENDLESS = {"prompt": "Once", "ignore_eos": True, "kv_cache": {"method": "tova", "budget": 64}}


def open_request(server, path, body):
    """A connection that the caller can drop."""
    connection = socket.create_connection((server.client.base_url.host, server.client.base_url.port))
    content = json.dumps(body).encode()
    connection.sendall(
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content
    )
    return connection


def wait_for_requests(server, running, waiting=0):
    names = ("llamacpp:requests_processing", "llamacpp:requests_deferred")
    wait_until(lambda: [server.metric(name) for name in names] == [running, waiting])


def test_a_chat_under_a_budget_never_ends_and_its_memory_is_flat(kvsift, serve, converse):
    # A short queue means few threads, whose stacks would otherwise come into use one by one.
    server = serve("--context-shift", "--budget", 512, "--max-queue", 1)
    chat = converse()
    tokens, resident, held = [0], [], []
    while tokens[-1] < 20_000:
        reply = chat.say(server, kvsift.prose(len(tokens) * 400, 1500))
        assert reply["timings"]["cache_n"] >= tokens[-1]
        assert reply["kv_cache"]["entries_mean"] <= 512
        assert reply["usage"]["completion_tokens"] == 8
        tokens.append(reply["usage"]["prompt_tokens"])
        # Older checkpoints are still on their way to the disk.
        wait_until(lambda: server.metric("kvsift:checkpoints_in_memory") <= 3)
        resident.append(server.memory())
        held.append(server.metric("kvsift:kv_memory_bytes"))
    # A full cache would grow by 8 MiB over these turns.
    assert max(held[8:]) < 1.5 * max(held[:8])
    # A sanitizer holds on to what is freed.
    assert kvsift.is_sanitized or min(resident[-3:]) - max(resident[:8]) < 4 * MIB


def test_32_clients_stay_apart_and_within_the_limit(kvsift, serve):
    exact = ("-ctk", "f32", "-ctv", "f32")
    requests = [
        {"prompt": f"{index} {kvsift.prose(index * 600, 2400)}", "temperature": 0, "n_predict": 12, "ignore_eos": True}
        for index in range(32)
    ]
    alone = serve(*exact)
    expected = [alone.post("/completion", **request).json()["content"] for request in requests]
    assert len(set(expected)) == 32
    assert alone.metric("kvsift:kv_memory_bytes") > 24 * MIB

    server = serve(*exact, "--kv-memory", "6MiB")
    server.post("/completion", **requests[0])
    before = server.memory()

    def client(index):
        draw = random.Random(index)
        for act in draw.sample(["drop", "drop stream", "half a body", "malformed", "plain", "stream"], 6):
            if act.startswith("drop"):
                with open_request(server, "/completion", ENDLESS | {"stream": act != "drop"}) as connection:
                    assert act == "drop" or connection.recv(1)
            elif act == "half a body":
                with socket.create_connection((server.client.base_url.host, server.client.base_url.port)) as connection:
                    connection.sendall(b'POST /completion HTTP/1.1\r\nContent-Length: 90\r\n\r\n{"prompt"')
            elif act == "malformed":
                assert server.client.post("/completion", content=draw.randbytes(200)).status_code == 400
            else:
                lines = server.post("/completion", **requests[index], stream=act == "stream").text.split("\n")
                events = [json.loads(line.removeprefix("data: ")) for line in lines if "{" in line]
                assert "".join(event["content"] for event in events) == expected[index]

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(client, range(32)))
    wait_for_requests(server, 0)
    assert server.metric("llamacpp:n_busy_slots_per_decode") > 1
    assert server.metric("kvsift:kv_memory_peak_bytes") <= 6 * MIB
    # Beside the caches, each request under way has a thread, its text and a sampler.
    assert kvsift.is_sanitized or server.memory("VmHWM") - before < 6 * MIB + 32 * MIB // 4


def test_a_full_queue_gets_503_and_a_dropped_client_frees_its_place(serve):
    server = serve("-np", 1, "--max-queue", 1)
    for streams in (True, False):
        with open_request(server, "/completion", ENDLESS | {"stream": streams}):
            wait_for_requests(server, 1)
            with open_request(server, "/completion", ENDLESS | {"stream": streams}):
                wait_for_requests(server, 1, 1)
                refusal = server.post("/completion", prompt="Hi")
                assert (refusal.status_code, refusal.json()["error"]["type"]) == (503, "unavailable_error")
                assert server.client.get("/slots?fail_on_no_slot=1").status_code == 503
            wait_for_requests(server, 1)
        wait_for_requests(server, 0)
    assert server.post("/completion", prompt="Hi", n_predict=1).status_code == 200


def test_sigterm_lets_a_reply_finish_and_ends_one_that_never_would(serve):
    for drain, request, last in [
        (600, {"n_predict": 1500}, '"tokens_predicted":1500'),
        (0, {}, "unavailable_error"),
    ]:
        server = serve("--drain-timeout", drain)
        with server.client.stream("POST", "/completion", json=ENDLESS | request | {"stream": True}) as reply:
            server.process.terminate()
            assert last in reply.read().decode().split("data: {")[-1]
        assert server.process.wait(60) == 0


def test_spilled_requests_get_the_whole_caches_replies_together_and_with_tools(kvsift, serve):
    types = ["-ctk", "f32", "-ctv", "f32"]
    small, whole = serve("--kv-memory", "900KB", *types), serve("--method", "none", *types)

    def complete(server, index):
        fields = {"n_predict": 60, "seed": index, "ignore_eos": True}
        return server.post("/completion", prompt=kvsift.prose(0, 3300 + 100 * index), **fields).json()

    # ThreadSanitizer cannot see the locks under which OpenSSL sets itself up on first use.
    small.post("/completion", prompt="Once", n_predict=1)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda index: complete(small, index), range(4)))
    assert [reply["content"] for reply in replies] == [complete(whole, index)["content"] for index in range(4)]
    assert all(reply["kv_cache"]["exact"] and reply["kv_cache"]["disk_bytes"] > 900_000 for reply in replies)
    assert sum(reply["timings"]["draft_n_accepted"] for reply in replies) > 0

    schema = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    fields = {"tools": [{"type": "function", "function": {"name": "lamp", "parameters": schema}}], "max_tokens": 200}
    messages = [{"role": "user", "content": kvsift.prose(0, 3300)}]
    got, expected = (server.chat(messages, tool_choice="required", **fields) for server in (small, whole))
    assert got["timings"]["draft_n_accepted"] > 0
    calls = [[call["function"] for call in reply["choices"][0]["message"]["tool_calls"]] for reply in (got, expected)]
    assert calls[0] == calls[1]
