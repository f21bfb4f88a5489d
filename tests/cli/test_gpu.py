"""The command on simulated GPUs. The expected answers are the CPU's."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tools.server_process import ServerProcess

ROOT = Path(__file__).parent.parent.parent
FAMILIES = ROOT / "build/models/families"
BACKEND = ROOT / "build/tests/simulated_gpu/libkvsift_simulated_gpu.so"
TEXT = (ROOT / "examples/station-handbook.txt").read_text()[:1500]


def run(*flags, gpus="512", family="qwen3moe"):
    assert BACKEND.exists()
    environment = {**os.environ, "GGML_BACKEND_PATH": str(BACKEND), "KVSIFT_SIMULATED_GPUS": gpus}
    command = [ROOT / "build/kvsift", "run", "-m", FAMILIES / f"{family}.gguf", "-p", TEXT, "-n", "8", "--temp", "0"]
    command += ["-ctk", "f32", "-ctv", "f32", "--json", *flags]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def answer(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["text"]


@pytest.mark.parametrize("family", ["qwen3moe", "qwen35"])
@pytest.mark.parametrize(
    ("flags", "gpus", "said"),
    [
        ("", "512", "layers, and up to "),
        ("", "512,512", "Simulated0 (a simulated GPU), Simulated1"),
        ("--budget 128", "512,512", "Simulated1"),
        ("-ts 1,1 -ngl all --kv-gpu-memory 1MiB", "512,512", "MiB of cache"),
        ("-sm none -mg 1", "512,512", "on Simulated1 (a simulated GPU):"),
        ("-dev Simulated1", "512,512", "on Simulated1 (a simulated GPU):"),
        ("-nkvo", "512", "the cache and attention are on the CPU"),
        ("-ngl 2 --budget 128", "512", "the attention of 1 of "),
        ("--cpu-moe --budget 128", "512", "layers, and up to "),
        ("-ot attn_v=CPU -ot attn_output=CPU --budget 128", "512", "layers, and up to "),
        ("-ngl 1 --no-op-offload", "512", "the cache and attention are on the CPU"),
    ],
)
def test_placement_is_said_and_changes_no_answer(family, flags, gpus, said):
    on_cpu = run("-ngl", "0", family=family)
    assert "Simulated" not in on_cpu.stderr
    placed = run(*flags.split(), gpus=gpus, family=family)
    assert answer(placed) == answer(on_cpu)
    assert said in placed.stderr


def test_no_device_means_the_cpu():
    result = run("-dev", "none")
    assert answer(result) == answer(run("-ngl", "0"))
    assert "Simulated" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-sm tensor", "-sm layer"),
        ("-dev CUDA7", "CUDA7"),
        ("-ot attn_v=Nowhere", "Nowhere"),
        ("--method knorm --kv-gpu-memory 10KB", "--kv-gpu-memory"),
    ],
)
def test_what_cannot_be_placed_is_refused_by_cause(flags, cause):
    result = run(*flags.split())
    assert result.returncode in (1, 2)
    assert cause in result.stderr


@pytest.mark.parametrize("limit", [[], ["--kv-gpu-memory", "900KB"]])
def test_cache_reuse_moves_entries_as_on_the_cpu(kvsift, limit):
    def weigh(*flags):
        command = kvsift.command(
            "serve", "-m", kvsift.family("llama3"), "--port", 0, "-ctk", "f32", "-ctv", "f32", *flags
        )
        with ServerProcess(command, os.environ | {"GGML_BACKEND_PATH": str(BACKEND)}) as server:
            for prompt in ([*range(10, 900)], [*range(10, 30), *range(107, 900), 7]):
                reply = server.post(
                    "/completion", prompt=prompt, n_predict=3, n_probs=1, temperature=0, n_cache_reuse=64
                )
            assert (reply.json()["timings"]["prompt_n"], "Simulated" in server.log()) == (1, "-ngl" not in flags)
        return [step["logprob"] for step in reply.json()["completion_probabilities"]]

    assert weigh(*limit) == pytest.approx(weigh("-ngl", 0), abs=1e-3)
