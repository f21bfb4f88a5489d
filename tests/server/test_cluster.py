import os
import re
import signal

import pytest

from tools.server_process import ServerProcess, free_port, wait_until


@pytest.mark.slow
def test_a_session_stays_on_its_replica_and_outlives_it(kvsift, converse, tmp_path):
    settings = {"KVSIFT": str(kvsift.path), "LISTEN": f"127.0.0.1:{free_port()}", "STORE": str(tmp_path)}
    command = [kvsift.root / "examples/cluster/run.sh", "-m", kvsift.babbler, "-t", 1, "--budget", 256]
    command += ["--allow-origin", "http://kvsift.example"]
    cluster = ServerProcess(command, os.environ | settings)
    try:
        replicas = dict(re.findall(r"(replica\d) is process (\d+)", cluster.log()))
        served_by = []
        cluster.client.event_hooks["response"].append(lambda reply: served_by.append(reply.headers["X-Replica"]))
        for session in range(20):
            cluster.client.headers["X-Session-Id"] = str(session)
            cluster.post("/tokenize")
            cluster.post("/tokenize", content="Another body")
        assert served_by[::2] == served_by[1::2]
        assert set(served_by) == replicas.keys() == {"replica1", "replica2"}

        for host, status in {"kvsift.example": 200, "other.example": 403}.items():
            assert cluster.client.get("/props", headers={"Host": host}).status_code == status

        # With no header, the start of the conversation decides.
        del cluster.client.headers["X-Session-Id"]
        chat = converse()
        for text in (kvsift.prose(0, 3000), "And then?", "Why?"):
            chat.say(cluster, text)
        (home,) = set(served_by[-3:])
        wait_until(lambda: len(list(tmp_path.glob("*.seg"))) >= 3)
        os.kill(int(replicas[home]), signal.SIGKILL)
        chat.say(cluster, "Who cooks?")
        assert served_by[-1] != home
        assert chat.cached_share > 0.9
    finally:
        assert cluster.stop() == 0, cluster.log()
    assert not any(os.path.exists(f"/proc/{process}") for process in replicas.values())
