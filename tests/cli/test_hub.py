"""-hf, against a stand-in for the hub on loopback."""

import hashlib
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import huggingface_hub
import pytest

from tools.server_process import ServerProcess

SEEING = {"m": "qwen2vl", "mmproj-m": "qwen2vl-mmproj"}
TOKEN = "hf_" + "a" * 34


class Hub(BaseHTTPRequestHandler):
    """Like the real one, it sends downloads on to another origin."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: self.server.hub.most_bytes if "/cdn/" in self.path else None])

    def do_GET(self):
        hub = self.server.hub
        path = unquote(self.path).partition("?")[0]
        fault = next((kind for kind, statuses in hub.faults.items() if kind in path and statuses), None)
        if fault:
            self.answer(hub.faults[fault].pop())
        elif path.startswith("/cdn/"):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            if self.command == "GET":
                hub.downloads.append((start, self.headers["Authorization"]))
            content = hub.corrupt(hub.files[path.removeprefix("/cdn/")])
            status = 206 if start > 0 and hub.takes_ranges else 200
            self.answer(status, content[start if status == 206 else 0 :], **{"Accept-Ranges": "bytes"})
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif path == "/api/models/user/repo/refs":
            self.answer(200, json.dumps({"branches": [{"name": "main", "targetCommit": hub.commit}]}).encode())
        elif path == f"/api/models/user/repo/tree/{hub.commit}":
            items = [
                {"type": "file", "path": name, "lfs": {"oid": hashlib.sha256(content).hexdigest()}}
                for name, content in hub.files.items()
            ]
            self.answer(200, json.dumps(items).encode())
        elif path.startswith(f"/user/repo/resolve/{hub.commit}/"):
            self.answer(302, Location=f"{hub.cdn_url}/cdn/{self.path.partition(hub.commit + '/')[2]}")
        else:
            self.answer(404)

    do_HEAD = do_GET


class StandIn:
    commit = "c0ffee" + "0" * 34
    token = None
    most_bytes = None
    takes_ranges = True

    def __init__(self, kvsift, cache):
        self.kvsift, self.cache = kvsift, cache
        self.files = {"README.md": b"Hello", "a model-Q4_K_M.gguf": kvsift.babbler.read_bytes()}
        self.downloads = []
        self.faults = {}  # The statuses that paths with some word in them get first.
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Hub) for _ in range(2)]
        self.url, self.cdn_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()

    def corrupt(self, content):
        return content

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def run(self, name="user/repo", *flags, **environment):
        environment |= {"HF_ENDPOINT": self.url, "HF_HUB_CACHE": str(self.cache)}
        return self.kvsift.run("run", "-hf", name, "-p", "Once", "-n", 5, "--temp", 0, *flags, env=environment)


@pytest.fixture
def hub(kvsift, tmp_path):
    stand_in = StandIn(kvsift, tmp_path / "cache")
    yield stand_in
    stand_in.close()


@pytest.fixture(scope="module")
def text(kvsift):
    return kvsift.run("run", "-m", kvsift.babbler, "-p", "Once", "-n", 5, "--temp", 0).stdout


def test_a_model_is_fetched_once_into_the_shared_cache(hub, text):
    first = hub.run()
    assert (first.stdout, "downloading a model-Q4_K_M.gguf" in first.stderr) == (text, True), first.stderr
    assert huggingface_hub.hf_hub_download(
        "user/repo", "a model-Q4_K_M.gguf", cache_dir=hub.cache, local_files_only=True
    )
    assert hub.run("user/repo:q4_k_m").stdout == text
    assert len(hub.downloads) == 1
    hub.close()
    assert hub.run().stdout == hub.run("user/repo", "--offline").stdout == text


def test_the_file_is_the_one_that_llama_cpp_picks(hub, text):
    model = hub.files.pop("a model-Q4_K_M.gguf")
    others = ["mmproj-m-Q8_0.gguf", "mtp-m-Q8_0.gguf", "eagle3-m-Q8_0.gguf", "m-BF16.gguf", "m-Q2_K.gguf"]
    hub.files |= dict.fromkeys(others, b"Not this one") | {"m-Q8_0.gguf": model, "m-F16.gguf": model + bytes(32)}
    assert hub.run().stdout == hub.run("user/repo:f16").stdout == text
    assert sorted(path.name for path in hub.cache.glob("*/snapshots/*/*")) == ["m-F16.gguf", "m-Q8_0.gguf"]


@pytest.mark.parametrize("route", ["/refs", "/tree/", "/resolve/"])
def test_a_busy_hub_is_asked_again(hub, text, route):
    hub.faults[route] = [429] * (3 if route == "/refs" else 2)
    assert hub.run().stdout == text
    assert hub.faults[route] == []


@pytest.mark.parametrize(("route", "status"), [("/refs", 401), ("/refs", 429), ("/tree/", 500), ("/resolve/", 403)])
def test_the_cached_model_serves_when_the_hub_refuses_a_newer_one(hub, text, route, status):
    hub.run()
    hub.commit, hub.faults[route] = "f" * 40, [status] * 100
    hub.files["a model-Q4_K_M.gguf"] += bytes(32)
    assert hub.run().stdout == text
    assert huggingface_hub.try_to_load_from_cache("user/repo", "a model-Q4_K_M.gguf", cache_dir=hub.cache)


@pytest.mark.parametrize("is_offline", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_with_the_hub_away_no_other_quant_stands_in(hub, text, is_offline):
    hub.run()
    hub.faults = {"/api/": [503] * 100}
    away = {"HF_HUB_OFFLINE": "1"} if is_offline else {}
    for name in ("user/repo:Q8_0", "user/repo:Q4_0"):
        result = hub.run(name, **away)
        assert (result.returncode != 0, result.stdout, "cache" in result.stderr) == (True, "", True), result.stderr
    assert hub.run("user/repo:Q4_K_M", **away).stdout == text


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_broken_download_resumes(hub, text, takes_ranges):
    hub.most_bytes = 100_000
    stopped = hub.run()
    held = int(re.search(r"stopped at (\d+) of", stopped.stderr)[1])
    assert (stopped.returncode, held) == (1, *(path.stat().st_size for path in hub.cache.glob("*/blobs/*")))
    assert 200_000 < held <= 300_000
    hub.downloads, hub.takes_ranges, hub.most_bytes = [], takes_ranges, None
    assert hub.run().stdout == text
    assert [start for start, _ in hub.downloads] == ([held] if takes_ranges else [held, 0])


def test_a_wrong_checksum_leaves_nothing(hub, text):
    hub.corrupt = lambda content: content[:-1] + b"?"
    result = hub.run()
    assert (result.returncode, "checksum" in result.stderr) == (1, True), result.stderr
    assert not list(hub.cache.glob("models*/[bs]*/*"))
    del hub.corrupt
    assert hub.run().stdout == text


@pytest.mark.slow
def test_a_split_model(kvsift, hub, text, tmp_path):
    splitter = kvsift.llama_tools / "llama-gguf-split"
    subprocess.run([splitter, "--split-max-tensors", "8", kvsift.babbler, tmp_path / "m-F32"], check=True)
    hub.files |= {f"F32/{part.name}": part.read_bytes() for part in tmp_path.glob("*.gguf")}
    assert hub.run("user/repo:F32").stdout == text
    assert len(hub.downloads) == 3
    hub.commit = "f" * 40
    hub.files = {name.replace("F32", "F16"): part for name, part in hub.files.items() if "00002-of" not in name}
    assert 'lacks "F16/m-F16-00002-of-00003.gguf"' in hub.run("user/repo:F16").stderr


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, text, tmp_path, source):
    hub.token = TOKEN
    assert "needs HF_TOKEN" in hub.run().stderr
    (tmp_path / "token").write_bytes(f"{TOKEN}\r\n".encode())
    assert hub.run(**{"HF_TOKEN": TOKEN} if source == "variable" else {"HF_HOME": str(tmp_path)}).stdout == text
    assert hub.downloads == [(0, None)]


def test_refusals_name_the_cause(hub):
    def refusal(*arguments):
        result = hub.run(*arguments)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
        return result.stderr

    assert "user/repo:quant" in refusal("../repo")
    assert "404" in refusal("user/other")
    assert "a model-Q4_K_M.gguf" in refusal("user/repo:Q2_K")
    assert "not in the cache" in refusal("user/repo", "--offline")
    hub.files["../../escaped-Q2_K.gguf"] = b"Hello"
    assert "no such model" in refusal("user/repo:Q2_K")
    assert "user/repo:quant" in refusal("user/repo:(")
    assert not list(hub.cache.parent.rglob("*.gguf"))


def test_a_projector_comes_with_a_model_that_is_to_see(hub, kvsift, picture):
    hub.files = {f"{name}-Q8_0.gguf": kvsift.family(family).read_bytes() for name, family in SEEING.items()}
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(hub.cache)}

    def sees(*flags):
        with ServerProcess(kvsift.command("serve", "-hf", "user/repo", "--port", 0, *flags), environment) as server:
            return server.client.get("/props").json()["modalities"]["vision"]

    assert hub.run().returncode == 0 and not sees("--no-mmproj") and len(hub.downloads) == 1
    assert sees() and sees("--offline") and len(hub.downloads) == 2
    asked = kvsift.run("ask", "-hf", "user/repo", "--image", picture(), "-q", "What?", "-n", 2, env=environment)
    assert asked.returncode == 0, asked.stderr
