"""A model either gives stock llama.cpp's logits or is refused by name."""

import json
import os

import gguf
import numpy as np
import pytest

from tools.gguf_file import save
from tools.model_families import Family, lfm2, llama3


def test_the_demo_model(kvsift):
    result = kvsift.json("check", "-m", kvsift.demo_f32, "-f", kvsift.handbook)
    assert (result["supported"], result["prompt_n"], result["predicted_n"]) == (True, 2000, 64)
    assert 0 < result["max_relative_error"] <= 1e-3
    assert result["same_bits"] is True


@pytest.mark.parametrize("family", ["llama3", "qwen3", "gpt_oss", "deepseek2"])
def test_threads_and_micro_batches_change_nothing(kvsift, family):
    result = kvsift.json("check", "-m", kvsift.family(family), "--prefill", 300, "-n", 2, "-t", 3, "-ub", 100)
    assert result["max_relative_error"] <= 1e-3
    assert result["same_bits"]


@pytest.mark.parametrize("setting", [{}, {"OMP_NUM_THREADS": "1"}, {"OMP_THREAD_LIMIT": "1"}, {"OMP_DYNAMIC": "true"}])
def test_more_threads_than_openmp_gives_do_not_hang(kvsift, setting):
    flags = ["--prefill", 100, "-n", 1, "-t", os.cpu_count() + 1]
    result = kvsift.json("check", "-m", kvsift.family("qwen3"), *flags, env=os.environ | setting)
    assert result["max_relative_error"] <= 1e-3


def test_quantised_pages_are_held_to_stocks_error_with_the_same_type(kvsift):
    flags = ["--prefill", 200, "-n", 4, "-ctk", "q8_0", "-ctv", "Q4_0"]
    result = kvsift.json("check", "-m", kvsift.family("qwen3"), *flags)
    assert 1e-3 < result["max_relative_error"] < result["stock_relative_error"]
    kvsift.refuses("check", "-m", kvsift.family("llama3"), *flags, saying="cannot quantise")


def test_a_lora_adapter_acts_as_if_it_were_merged(kvsift, tmp_path):
    random = np.random.default_rng(1)
    down, up = (random.standard_normal(shape, np.float32) / 8 for shape in [(4, 128), (64, 4)])
    adapter = gguf.GGUFWriter(None, "llama")
    adapter.add_type("adapter")
    adapter.add_string("adapter.type", "lora")
    adapter.add_float32("adapter.lora.alpha", 8)
    adapter.add_tensor("blk.0.attn_k.weight.lora_a", down)
    adapter.add_tensor("blk.0.attn_k.weight.lora_b", up)
    save(adapter, tmp_path / "lora.gguf")
    base, merged = Family("llama").save(tmp_path / "base.gguf"), Family("llama")
    merged.writer.tensors[0]["blk.0.attn_k.weight"].tensor += 0.5 * (8 / 4) * up @ down
    tokens = json.dumps({"context": list(range(200)), "continuation": [7]})

    def logits(model, *flags):
        flags += ("--method", "snapkv", "-ctk", "f32", "-ctv", "f32")
        return np.array(kvsift.json("trace", "-m", model, "--tokens", "-", *flags, input=tokens)["logits"])

    expected = logits(merged.save(tmp_path / "merged.gguf"))
    assert logits(base, "--lora-scaled", f"{tmp_path / 'lora.gguf'}:0.5") == pytest.approx(expected, abs=1e-3)
    assert logits(base) != pytest.approx(expected, abs=1e-2)

    cache = tmp_path / "adapted.kvs"
    kvsift.json("compress", "-m", base, "--lora", tmp_path / "lora.gguf", "-f", "-", "-o", cache, input="A text.")
    kvsift.refuses("ask", "-m", base, "--cache", cache, "-q", "Who?", saying="another model")
    kvsift.refuses(
        "run", "-m", kvsift.family("qwen2"), "--lora", tmp_path / "lora.gguf", "-p", "Hi", saying="another model"
    )


def only_windows():
    model = lfm2()
    model.set("attention.sliding_window", 96)
    return model


def not_causal():
    model = llama3()
    model.writer.add_causal_attention(False)
    return model


@pytest.mark.parametrize(("make", "saying"), [(only_windows, "only sliding windows"), (not_causal, "not causal")])
def test_refusals(kvsift, tmp_path, make, saying):
    model = make()
    path = model.save(tmp_path / "model.gguf")
    kvsift.refuses("run", "-m", path, "-p", "Hi", saying=f"the {model.shape.architecture} model")
    result = kvsift.run("check", "-m", path, "--json")
    verdict = json.loads(result.stdout)
    assert (result.returncode, verdict["supported"]) == (2, False)
    assert saying in verdict["reason"]


REFUSED = {
    "a sparse-attention indexer": "deepseek32 dots3note glm-dsa glm5-next hy_v4 kimi-k31 mistral-large4 qwen4exp",
    "the operation CONCAT": "deepseek4 deepseek41",
    "the operation MUL_MAT": "grok",
    "a mask that is not plainly causal": "inkling2",
    "only sliding windows": "lfm2 moshi",
    "only recurrent layers": "mamba mamba2",
    "diffusion": "dream llada llada-moe rnd1",
}


@pytest.mark.slow
def test_every_architecture_of_llama_cpp_matches_or_is_refused_by_name(kvsift):
    """The models are those that llama.cpp's own tests make."""
    causes = {name: cause for cause, names in REFUSED.items() for name in names.split()}
    paths = sorted((kvsift.root / "build/models/architectures").glob("*.gguf"))
    assert len(paths) > 140
    for path in paths:
        result = kvsift.run("check", "-m", path, "--prefill", 100, "-n", 4, "--json")
        verdict, cause = json.loads(result.stdout), causes.get(path.stem.rpartition("-")[0])
        if cause:
            assert (result.returncode, cause in verdict["reason"]) == (2, True), (path.name, verdict)
        else:
            assert (result.returncode, verdict["max_relative_error"] <= 1e-3) == (0, True), (path.name, verdict)


def test_ngl_without_a_gpu_says_which_path_runs(kvsift):
    flags = ["-p", "Hi", "-n", 1, "-ngl", 99]
    result = kvsift.run(
        "run", "-m", kvsift.babbler, *flags, env={"GGML_DISABLE_VULKAN": "1", "CUDA_VISIBLE_DEVICES": ""}
    )
    assert (result.returncode, "on the CPU" in result.stderr) == (0, True), result.stderr
