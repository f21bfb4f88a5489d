"""With no flag to say otherwise, a server lets no stranger in, forgets nothing, and keeps idle caches out of memory."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tools.server_process import wait_until

CHAT = b'{"messages": [{"role": "user", "content": "Who?"}], "max_tokens": 1}'


def test_with_no_key_every_route_refuses_other_sites_and_names(kvsift, serve):
    routes = re.findall(r'\{"(GET|POST)", "(/[^"]*)"', (kvsift.root / "apps/server/routes.cc").read_text())
    assert len(routes) > 30
    server = serve()
    for method, path in routes:
        for foreign in ({"Origin": "https://a.example"}, {"Origin": "null"}, {"Host": "a.example"}):
            reply = server.client.request(method, path, content=CHAT, headers=foreign | {"Content-Type": "text/plain"})
            assert (reply.status_code, "--allow-origin" in reply.text) == (403, True), (path, foreign)
            assert "Access-Control-Allow-Origin" not in reply.headers


def test_a_site_or_a_name_is_let_in_by_allow_origin_or_a_key(serve):
    def status(server, **headers):
        return server.client.post("/v1/chat/completions", content=CHAT, headers=headers).status_code

    default, listed = serve(), serve("--allow-origin", "https://a.example, http://kvsift:8080")
    assert status(default) == status(default, Origin=default.url) == status(default, Host="localhost:9") == 200
    assert status(default, Host="172.17.0.2:8080") == 200
    assert status(listed, Origin="https://a.example") == status(listed, Host="kvsift:8080") == 200
    assert status(listed, Origin="https://c.example") == status(listed, Host="c.example") == 403
    keyed = serve("--api-key", "k")
    assert status(keyed, Origin="https://a.example", Host="b.example", Authorization="Bearer k") == 200
    assert status(keyed, Origin="https://a.example") == 401


@pytest.mark.parametrize("size", [{"ratio": 0.9}, {"budget": 128}])
def test_a_size_alone_is_exact_and_a_method_that_evicts_says_so(kvsift, serve, size):
    ((name, value),) = size.items()
    messages, flags = [{"role": "user", "content": kvsift.prose(0, 3000)}], ("-ctk", "f32", "-ctv", "f32")
    plain = serve(*flags)
    whole = plain.chat(messages)
    for reply in (serve(*flags, f"--{name}", value).chat(messages), plain.chat(messages, kv_cache=size)):
        cache = reply["kv_cache"]
        assert reply["choices"] == whole["choices"]
        assert (cache["method"], cache["exact"], cache["warning"]) == ("exact", True, None)
        assert cache["entries_mean"] < whole["kv_cache"]["entries_mean"] / 4
    for path, prompt in {
        "/v1/messages": "messages",
        "/v1/responses": "input",
        "/v1/chat/completions": "messages",
    }.items():
        for stream in (False, True):
            fields = {prompt: messages, "max_tokens": 2, "stream": stream, "kv_cache": size | {"method": "keydiff"}}
            assert re.search(r'"exact":\s*false.*answers are not exact', plain.post(path, **fields).text), fields


def test_idle_caches_go_to_the_spill_folder(kvsift, serve, tmp_path):
    def open_in(folder):
        links = []
        for descriptor in Path(f"/proc/{server.process.pid}/fd").iterdir():
            with suppress(OSError):
                links.append(os.readlink(descriptor))
        return sum(link.startswith(f"{folder}/") for link in links)

    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        server = serve("--kv-memory", "1MiB", "--spill-dir", tmp_path / "spill", environment={"TMPDIR": memory})
        for number in range(12):
            server.chat([{"role": "user", "content": kvsift.prose(300 * number, 900)}])
        wait_until(lambda: open_in(tmp_path / "spill") > 3)
        assert open_in(memory) == 0


def test_an_upload_says_what_was_not_read_and_can_be_sent_back(kvsift, serve):
    server = serve("--strict")
    upload = server.client.post("/documents?name=a.pdf", content=(kvsift.data / "half-scan.pdf").read_bytes()).json()
    (warning,) = upload["warnings"]
    assert "page 2" in warning and "OCR" in warning
    assert server.chat([{"role": "user", "content": "Who?"}], documents=[upload])["choices"]


@pytest.mark.parametrize("flags", ["--rpc a:1", "--embedding", "--no-mmproj-offload"])
def test_a_flag_that_is_not_honoured_is_refused(kvsift, flags):
    kvsift.refuses("-m", kvsift.babbler, "--port", 0, *flags.split(), saying="is not supported")


def test_snapshots_of_a_release_are_never_matched_but_are_erased_and_trimmed(kvsift, serve, tmp_path):
    def store(name):
        folder = shutil.copytree(kvsift.root / "tests/released/0.2.0/store", tmp_path / name)
        return folder, list(folder.iterdir())

    messages = [{"role": "user", "content": " ".join(kvsift.handbook.read_text()[:600].split())}]
    folder, old = store("erased")
    server = serve("--cache-dir", folder, "-np", 1, "--slot-save-path", tmp_path)
    assert server.chat(messages, grammar="root ::= [a-z ] root")["timings"]["cache_n"] == 0
    assert server.post("/slots/0?action=erase").is_success
    assert [path for path in old if path.exists()] == []

    folder, old = store("trimmed")
    server = serve("--cache-dir", folder, "--cache-size", 2 * old[0].stat().st_size)
    server.chat([{"role": "user", "content": kvsift.prose(1000, 600)}])
    assert server.stop() == 0
    assert [path for path in old if path.exists()] == []
