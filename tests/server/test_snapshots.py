import json
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tools.server_process import free_port, wait_until

RATIO = ("--method", "adakv(snapkv)", "--ratio", 0.5)


def await_snapshots(server, count):
    """A reply waits only a second for its snapshot, which a busy machine may overrun."""
    wait_until(lambda: server.metric("kvsift:snapshots_saved_total") >= count)


@pytest.fixture
def s3(kvsift, tmp_path):
    """SeaweedFS with one bucket. Yields the environment that leads to it, and the process."""
    identity = {"name": "test", "credentials": [{"accessKey": "id", "secretKey": "secret"}], "actions": ["Admin"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": tmp_path, "s3.config": tmp_path / "s3.json"}
    flags |= {"s3.port.iceberg": 0, "master.volumeSizeLimitMB": 32, "master.raftHashicorp": "true"}
    command = [kvsift.root / "build/services/bin/weed", "server", "-s3", *(f"-{k}={v}" for k, v in flags.items())]
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "secret",
    }

    def is_ready():
        try:
            filed = httpx.put(f"http://127.0.0.1:{ports['filer.port']}/buckets/caches/readme", content=b"Not ours.")
            return filed.is_success and httpx.get(environment["AWS_ENDPOINT_URL"] + "/status").is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_ready)
            yield environment, process
        finally:
            process.kill()


@pytest.mark.parametrize(
    "flags",
    [(), RATIO, ("--budget", 256), ("--context-shift", "--budget", 256)],
    ids=["none", "ratio", "budget", "endless"],
)
def test_a_conversation_goes_on_after_a_restart_as_if_there_had_been_none(kvsift, serve, converse, tmp_path, flags):
    restarted, steady = converse(), converse()
    first, other = serve(*flags, "--cache-dir", tmp_path), serve(*flags)
    for chat, server in [(restarted, first), (steady, other)]:
        chat.say(server, kvsift.prose(0, 3000))
        chat.say(server, "And then?")
    assert first.stop() == 0
    reply = restarted.say(serve(*flags, "--cache-dir", tmp_path), "Who cooks?")
    assert restarted.cached_share > 0.9
    expected = steady.say(other, "Who cooks?")
    assert (reply["choices"], reply["usage"]) == (expected["choices"], expected["usage"])


def test_a_replica_takes_over_through_s3(kvsift, serve, converse, s3):
    environment, store = s3
    flags = (*RATIO, "--cache-dir", "s3://caches/a prefix")
    first, second = (serve(*flags, environment=environment) for _ in range(2))
    chat = converse()
    chat.say(first, kvsift.prose(0, 3000))
    await_snapshots(first, 2)
    first.kill()
    chat.say(second, "Who cooks?")
    assert chat.cached_share > 0.9

    start = ("serve", "-m", kvsift.babbler, "--port", 0, *flags)
    kvsift.refuses(*start, env=os.environ | environment | {"AWS_SECRET_ACCESS_KEY": "wrong"}, saying="403")
    store.kill()
    converse().say(second, kvsift.prose(5000, 3000))
    wait_until(lambda: second.metric("kvsift:failed_saves_total") > 0)


def test_a_large_snapshot_goes_in_parts(kvsift, serve, s3, tmp_path):
    flags = ("-ctk", "f32", "-ctv", "f32", "--cache-dir", "s3://caches")
    messages = [{"role": "user", "content": kvsift.prose(0, 900)}]
    first = serve(*flags, model=kvsift.demo, environment=s3[0])
    assert first.chat(messages, max_tokens=1)["kv_cache"]["bytes"] > 9 << 20
    assert first.stop() == 0
    second = serve(*flags, model=kvsift.demo, environment=s3[0] | {"XDG_CACHE_HOME": str(tmp_path / "other")})
    assert second.chat(messages, max_tokens=1)["timings"]["prompt_n"] <= 1


def test_a_slot_keeps_its_cache_whatever_other_slots_take(kvsift, serve, converse, tmp_path):
    server = serve("--slot-save-path", tmp_path, "--cache-dir", tmp_path / "store")
    chat = converse(id_slot=0)
    tokens = chat.say(server, kvsift.prose(0, 1000))["kv_cache"]["tokens_seen"]
    assert server.post("/slots/0?action=save", filename="a").json()["n_saved"] == tokens
    assert server.post("/slots/1?action=restore", filename="a").status_code == 200
    assert server.post("/slots/0?action=save", filename="b").json()["n_saved"] == tokens
    chat.fields["id_slot"] = 2
    chat.say(server, "Who cooks?")
    assert server.post("/slots/0?action=save", filename="c").json()["n_saved"] == tokens

    for slot in range(3):
        assert server.post(f"/slots/{slot}?action=erase").json()["n_erased"] >= tokens
    assert not list((tmp_path / "store").iterdir())
    assert converse().say(server, kvsift.prose(0, 1000))["timings"]["cache_n"] == 0


def test_snapshots_and_slots_never_cross_keys(kvsift, serve, converse, tmp_path):
    flags = ("--api-key", "alpha,bravo", "--cache-dir", tmp_path / "store", "--slot-save-path", tmp_path, "-np", 1)
    text = kvsift.prose(0, 1500)
    server = serve(*flags)
    converse(key="alpha").say(server, text)
    assert server.post("/slots/0?action=save", "bravo", filename="slot").status_code == 400
    assert server.post("/slots/0?action=save", "alpha", filename="slot").status_code == 200
    assert server.post("/slots/0?action=restore", "bravo", filename="slot").status_code == 400
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("key-*")] == [0o700] * 2
    assert server.stop() == 0
    server = serve(*flags)
    assert converse(key="alpha").say(server, text)["timings"]["cache_n"] > 400
    assert converse(key="bravo").say(server, text)["timings"]["cache_n"] == 0
    assert not any(b"alpha" in path.read_bytes() + bytes(path) for path in tmp_path.rglob("*") if path.is_file())


def test_a_slot_is_saved_erased_and_restored(kvsift, serve, converse, tmp_path):
    server = serve(*RATIO, "--slot-save-path", tmp_path, "-np", 1)
    chat = converse()
    tokens = chat.say(server, kvsift.prose(0, 1500))["kv_cache"]["tokens_seen"]
    saved = server.post("/slots/0?action=save", filename="é 1.kvs").json()
    assert (saved["n_saved"], saved["n_written"]) == (tokens, (tmp_path / "é 1.kvs").stat().st_size)
    for name in ["../up", "/root", "a/b", "a\\b", ".hidden", "", "a\0b", "x" * 300]:
        assert server.post("/slots/0?action=save", filename=name).json()["error"]["message"] == "Invalid filename"
    assert server.post("/slots/0?action=erase").json()["n_erased"] == tokens
    assert server.metric("kvsift:kv_memory_bytes") == 0

    (tmp_path / "cut").write_bytes((tmp_path / "é 1.kvs").read_bytes()[:-9])
    assert "cut off" in server.post("/slots/0?action=restore", filename="cut").json()["error"]["message"]
    assert server.post("/slots/0?action=restore", filename="é 1.kvs").json()["n_restored"] == tokens
    chat.say(server, "Who cooks?")
    assert chat.cached_share > 0.9


def test_two_processes_keep_one_folder_under_its_cap(kvsift, serve, converse, tmp_path):
    (tmp_path / "notes.kvs").write_text("Not a snapshot.")
    servers = [serve("--cache-dir", tmp_path, "--cache-size", "1MiB") for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda index: converse().say(servers[index % 2], kvsift.prose(index * 900, 1200)), range(12)))
    assert [server.stop() for server in servers] == [0, 0]
    snapshots = list(tmp_path.glob("*-*"))
    assert 1 << 19 < sum(path.stat().st_size for path in snapshots) <= 1 << 20
    assert {path.suffix for path in snapshots} == {".seg"}
    assert (tmp_path / "notes.kvs").exists()


def test_a_damaged_snapshot_costs_only_the_reading(kvsift, serve, converse, tmp_path):
    server = serve("--cache-dir", tmp_path)
    expected = converse().say(server, kvsift.prose(0, 1500))
    server.stop()
    for path in tmp_path.iterdir():
        path.write_bytes(bytes(range(100)) + path.read_bytes()[100:])
    server = serve("--cache-dir", tmp_path)
    reply = converse().say(server, kvsift.prose(0, 1500))
    assert (reply["choices"], reply["timings"]["cache_n"]) == (expected["choices"], 0)
    assert "checksum does not match" in server.log()


def test_a_kill_during_a_save_loses_no_earlier_snapshot(kvsift, serve, converse, tmp_path):
    server = serve("--cache-dir", tmp_path)
    chat = converse()
    chat.say(server, kvsift.prose(0, 3000))
    await_snapshots(server, 2)
    earlier = {path: path.read_bytes() for path in tmp_path.iterdir()}

    with ThreadPoolExecutor(1) as pool:
        talk = pool.submit(lambda: [converse().say(server, f"{n} {kvsift.prose(n, 3000)}") for n in range(200)])
        was_saving = kvsift.freeze_while_writing(server.process, tmp_path, talk.done)
        server.kill()
    assert was_saving
    assert {path.suffix for path in tmp_path.iterdir()} == {".seg"}
    assert all(path.read_bytes() == content for path, content in earlier.items())
    server = serve("--cache-dir", tmp_path)
    chat.say(server, "Who cooks?")
    assert chat.cached_share > 0.9
    for n in range(len(list(tmp_path.iterdir())) // 2):
        converse().say(server, f"{n} {kvsift.prose(n, 3000)}")
    assert "damaged" not in server.log()


def test_a_full_disk_fails_only_the_save(kvsift, serve, converse, tmp_path):
    server = serve("--cache-dir", tmp_path, "--slot-save-path", tmp_path, "-np", 1)
    chat = converse()
    chat.say(server, kvsift.prose(0, 1500))
    await_snapshots(server, 1)
    assert server.post("/slots/0?action=save", filename="slot").status_code == 200
    slot = (tmp_path / "slot").read_bytes()

    # A limit on file sizes makes writes fail as a full disk does, and needs no privilege.
    _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, most))
    chat.say(server, kvsift.prose(2000, 600))
    wait_until(lambda: server.metric("kvsift:failed_saves_total") > 0)
    assert server.post("/slots/0?action=save", filename="slot").status_code == 500
    assert (tmp_path / "slot").read_bytes() == slot
    chat.say(server, "Who cooks?")
    assert chat.cached_share > 0.9

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
    assert server.post("/slots/0?action=save", filename="slot").status_code == 200
    assert server.stop() == 0
    assert not list(tmp_path.glob("*.partial"))
