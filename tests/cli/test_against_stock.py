"""A model either gives stock llama.cpp's logits or is refused by name."""

import json

import gguf
import pytest

from tools.random_model import RandomModel, Shape


def test_the_demo_model(kvsift):
    result = kvsift.json("check", "-m", kvsift.demo_f32, "-f", kvsift.handbook)
    assert (result["supported"], result["prompt_n"], result["predicted_n"]) == (True, 2000, 64)
    assert 0 < result["max_relative_error"] <= 1e-3


def llama3():
    model = RandomModel(Shape(heads=8, kv_heads=1, head_size=80))
    model.add_vector("rope_freqs.weight", 40, 1, 8)
    return model


def qwen3():
    model = RandomModel(Shape("qwen3", heads=3, kv_heads=3, head_size=128))
    for name in [f"blk.{layer}.attn_{part}_norm.weight" for layer in (0, 1) for part in "qk"]:
        model.add_vector(name, 128)
    return model


@pytest.mark.parametrize("make", [llama3, qwen3])
@pytest.mark.parametrize("flags", ["-t 1", "-t 3 -ub 100"])
def test_other_shapes(kvsift, tmp_path, make, flags):
    result = kvsift.json("check", "-m", make().save(tmp_path / "model.gguf"), "--prefill", 600, "-n", 8, *flags.split())
    assert result["max_relative_error"] <= 1e-3


def test_quantised_pages_are_held_to_stocks_error_with_the_same_type(kvsift, tmp_path):
    flags = ["--prefill", 200, "-n", 4, "-ctk", "q8_0", "-ctv", "Q4_0"]
    result = kvsift.json("check", "-m", qwen3().save(tmp_path / "qwen3.gguf"), *flags)
    assert 1e-3 < result["max_relative_error"] < result["stock_relative_error"]
    kvsift.refuses("check", "-m", llama3().save(tmp_path / "llama3.gguf"), *flags, saying="cannot quantise")


def alibi():
    return RandomModel(Shape("refact"))


def sliding_window():
    model = RandomModel(Shape("gemma2"))
    for name in [f"blk.{layer}.post_{part}_norm.weight" for layer in (0, 1) for part in ("attention", "ffw")]:
        model.add_vector(name, 128)
    return model


def long_rope():
    model = RandomModel(Shape())
    model.writer.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE)
    model.add_vector("rope_factors_long.weight", 16)
    model.add_vector("rope_factors_short.weight", 16)
    return model


@pytest.mark.parametrize(("make", "saying"), [(alibi, "ALiBi"), (sliding_window, "sliding"), (long_rope, "long-RoPE")])
def test_refusals(kvsift, tmp_path, make, saying):
    model = make()
    path = model.save(tmp_path / "model.gguf")
    kvsift.refuses("run", "-m", path, "-p", "Hi", saying=f"the {model.shape.architecture} model")
    result = kvsift.run("check", "-m", path, "--json")
    verdict = json.loads(result.stdout)
    assert (result.returncode, verdict["supported"]) == (2, False)
    assert saying in verdict["reason"]
