"""-hf, against a stand-in for the hub on loopback."""

import hashlib
import json
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import huggingface_hub
import pytest

COMMIT = "c0ffee" + "0" * 34


class Hub(BaseHTTPRequestHandler):
    """Lists one file to a page. Like the real one, it sends downloads on to another origin."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: self.server.hub.most_bytes if status in (200, 206) and "/cdn/" in self.path else None])

    def do_GET(self):
        hub = self.server.hub
        path, _, query = unquote(self.path).partition("?")
        if path.startswith("/cdn/"):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            hub.downloads.append((start, self.headers["Authorization"]))
            content = hub.corrupt(hub.files[path.removeprefix("/cdn/")])
            self.answer(206, content[start:]) if start > 0 and hub.takes_ranges else self.answer(200, content)
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif path == "/api/models/user/repo/refs":
            self.answer(200, json.dumps({"branches": [{"name": "main", "targetCommit": COMMIT}]}).encode())
        elif path == f"/api/models/user/repo/tree/{COMMIT}":
            page = int(query.partition("cursor=")[2] or 0)
            name, content = list(hub.files.items())[page]
            lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}
            item = {"type": "file", "path": name, "oid": COMMIT, "size": len(content), "lfs": lfs}
            more = {"Link": f'<{hub.url}{path}?cursor={page + 1}>; rel="next"'} if page + 1 < len(hub.files) else {}
            self.answer(200, json.dumps([item]).encode(), **more)
        elif path.startswith(f"/user/repo/resolve/{COMMIT}/"):
            self.answer(302, Location=f"{hub.cdn_url}/cdn/{self.path.partition(COMMIT + '/')[2]}")
        else:
            self.answer(404)


class StandIn:
    token = None
    most_bytes = None
    takes_ranges = True

    def __init__(self, kvsift, cache):
        self.kvsift, self.cache = kvsift, cache
        self.files = {"README.md": b"Hello", "a model-Q4_K_M.gguf": kvsift.babbler.read_bytes()}
        self.downloads = []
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


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_broken_download_resumes(hub, text, takes_ranges):
    hub.most_bytes, hub.takes_ranges = 700_000, False
    stopped = hub.run()
    assert (stopped.returncode, "stopped at 700000" in stopped.stderr) == (1, True), stopped.stderr
    hub.downloads, hub.takes_ranges = [], takes_ranges
    hub.most_bytes = 700_000 if takes_ranges else None
    assert hub.run().stdout == text
    assert [start for start, _ in hub.downloads] == ([700_000, 1_400_000] if takes_ranges else [700_000])


def test_a_wrong_checksum_leaves_nothing(hub, text):
    hub.corrupt = lambda content: content[:-1] + b"?"
    result = hub.run()
    assert (result.returncode, "checksum" in result.stderr) == (1, True), result.stderr
    assert not list(hub.cache.glob("models*/*/*"))
    del hub.corrupt
    assert hub.run().stdout == text


def test_a_split_model(kvsift, hub, text, tmp_path):
    splitter = shutil.which("llama-gguf-split", path=kvsift.root / "build/env/bin") or "llama-gguf-split"
    subprocess.run([splitter, "--split-max-tensors", "8", kvsift.babbler, tmp_path / "m-F32"], check=True)
    hub.files |= {f"F32/{part.name}": part.read_bytes() for part in tmp_path.glob("*.gguf")}
    assert hub.run("user/repo:F32").stdout == text
    assert len(hub.downloads) == 3


def test_the_token_goes_to_the_hub_alone(hub, text):
    hub.token = "secret"
    assert "needs HF_TOKEN" in hub.run().stderr
    assert hub.run(HF_TOKEN="secret").stdout == text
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
    assert "unsafe path" in refusal("user/repo:Q2_K")
    assert not hub.cache.exists()
