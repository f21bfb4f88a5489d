import json
import os
import subprocess
import sys

# In a process of its own, as a user's would be: Ray takes over the signals and the environment.
SCRIPT = """
import json, os, signal, sys
from pathlib import Path
import numpy as np, ray, kvsift
from ray.cluster_utils import Cluster

driver, notes = os.getpid(), Path("notes").absolute()

@kvsift.scorer
def mortal(keys):
    if os.getpid() != driver:
        (notes / ray.get_runtime_context().get_node_id()).touch()
        if not (notes / "killed").exists() and any(Path(notes.parent, "swept").glob("trials-*.jsonl")):
            (notes / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    else:
        (notes / "driver").touch()
    return -np.linalg.norm(keys, axis=-1)

notes.mkdir()
model = kvsift.Model(sys.argv[1], threads=1)
options = dict(tasks=["kl", "passkey"], lengths=[400], samples=8, haystack=kvsift.read_text(sys.argv[2]),
               data=["own.jsonl"], methods=[kvsift.AdaKVPress(mortal()), "kvzip"], ratios=[0.5, 0.8], max_tokens=4)
cluster = Cluster(initialize_head=True, head_node_args=dict(num_cpus=0, include_dashboard=False))
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1)
    progress = []
    where = dict(address=cluster.address, folder="swept")
    swept = kvsift.sweep(model, on_progress=lambda *counts: progress.append(counts), **where, **options)
    first_notes = sorted(path.name for path in notes.iterdir())
    for path in notes.iterdir():
        path.unlink()
    resumed = kvsift.sweep(model, shards=2, **where, **options)
    later_notes = [path.name for path in notes.iterdir()]
finally:
    cluster.shutdown()
alone = kvsift.evaluate(model, **options)
reports = [one.json() for one in (swept, resumed, alone)]
Path("result.json").write_text(json.dumps([reports, first_notes, later_notes, progress]))
"""


def test_a_sweep_that_loses_a_worker_gives_one_processs_report(kvsift, ray_environment, tmp_path):
    (tmp_path / "own.jsonl").write_text(json.dumps({"context": kvsift.prose(0, 900), "input": "Who?"}))
    command = [sys.executable, "-c", SCRIPT, kvsift.babbler, kvsift.handbook]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | ray_environment, capture_output=True, timeout=600)
    assert result.returncode == 0, result.stderr.decode()
    (swept, resumed, alone), notes, later_notes, progress = json.loads((tmp_path / "result.json").read_text())
    assert swept == resumed == alone
    assert json.loads((tmp_path / "swept/report.json").read_text()) == json.loads(alone)
    assert len({row["score"] for row in json.loads(alone)["rows"]}) > 10
    # Both nodes scored, one worker died, and the driver computed nothing. Resuming computed nothing at all.
    assert len(notes) == 3 and "killed" in notes and "driver" not in notes
    assert later_notes == []
    assert progress[-1] == [8, 8]
