import os
import resource
import stat

import pytest

from tools import soak
from tools.failing_s3 import FailingS3
from tools.server_process import wait_until

STORE = ("--cache-dir", "s3://caches/kv")


@pytest.fixture
def bucket():
    with FailingS3() as server:
        yield server


def test_sessions_wait_on_disk_while_the_store_is_down(kvsift, serve, converse, bucket):
    server = serve(*STORE, environment=bucket.environment)
    bucket.failing, bucket.faults = 1, (503,)
    chats = [converse() for _ in range(4)]
    for index, chat in enumerate(chats):
        chat.say(server, kvsift.prose(2000 * index, 1500))
    assert server.stop() == 0
    assert "for the next start" in server.log()
    assert not bucket.objects
    outbox = os.path.join(os.environ["XDG_CACHE_HOME"], "kvsift")
    assert {stat.S_IMODE(os.stat(folder).st_mode) for folder, _, _ in os.walk(outbox)} == {0o700}

    server = serve(*STORE, environment=bucket.environment)
    assert "It will be tried again" in server.log()
    chats[0].say(server, "Who cooks?")
    assert chats[0].cached_share > 0.9
    bucket.failing = 0
    wait_until(lambda: server.metric("kvsift:snapshots_waiting") == 0)
    replica = serve(*STORE, environment=bucket.environment | {"XDG_CACHE_HOME": outbox + "-elsewhere"})
    for chat in chats:
        chat.say(replica, "Is it cold?")
        assert chat.cached_share > 0.9


def test_the_exit_code_says_when_a_session_was_lost(kvsift, serve, converse, bucket):
    server = serve(*STORE, environment=bucket.environment, ends_with=1)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
    converse().say(server, kvsift.prose(0, 1500))
    assert server.stop() == 1
    assert "conversations were lost, since they could be saved nowhere: 1." in server.log()


def test_another_region_is_named(kvsift, bucket):
    bucket.failing, bucket.faults = 1, (301,)
    command = ("serve", "-m", kvsift.babbler, "--port", 0, *STORE)
    kvsift.refuses(*command, env=os.environ | bucket.environment, saying="AWS_REGION=eu-north-1")


def test_erasing_a_slot_erases_its_snapshots_or_says_that_it_cannot(kvsift, serve, converse, bucket, tmp_path):
    server = serve(*STORE, "--slot-save-path", tmp_path, "-np", 1, environment=bucket.environment)
    converse().say(server, kvsift.prose(0, 1500))
    wait_until(lambda: bucket.objects)
    bucket.failing = 1
    assert server.post("/slots/0?action=erase").status_code == 503
    bucket.failing = 0
    wait_until(lambda: server.post("/slots/0?action=erase").json().get("n_erased"))
    assert not bucket.objects
    assert converse().say(server, kvsift.prose(0, 1500))["timings"]["cache_n"] == 0


@pytest.mark.slow
def test_kills_hang_ups_a_full_disk_and_a_failing_store_lose_nothing(kvsift):
    counts = soak.soak(str(kvsift.path), str(kvsift.babbler), clients=6, kills=4, seconds=4)
    assert soak.faults(counts) == []
    assert min(counts["status 200"], counts["segments"], counts["store calls failed"], counts["full disks"]) > 2
