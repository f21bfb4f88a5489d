"""Re-rotated keys against keys that llama.cpp rotated afresh.

A model of one layer makes each key from its own token and position alone. So after eviction and re-rotation its
logits must be those of the surviving tokens read by themselves, with no compression.
"""

import json

import gguf
import numpy as np
import pytest

from tools.model_families import Fused
from tools.random_model import RandomModel, Shape

F32 = ["-ctk", "f32", "-ctv", "f32"]


def plain():
    return RandomModel(Shape(layers=1))


def neox():
    return RandomModel(Shape("qwen2", layers=1))


def partial():
    return Fused("phi3", layers=1, rotary_size=16, vocabulary=256)


def llama3_factors():
    model = plain()
    model.add_vector("rope_freqs.weight", 16, 1, 8)
    return model


def scaled(kind):
    model = neox()
    model.writer.add_rope_scaling_type(kind)
    model.writer.add_rope_scaling_factor(4)
    model.writer.add_rope_scaling_orig_ctx_len(1024)
    return model


def yarn():
    return scaled(gguf.RopeScalingType.YARN)


def linear():
    return scaled(gguf.RopeScalingType.LINEAR)


def trace(kvsift, path, context, continuation, *flags):
    tokens = json.dumps({"context": context, "continuation": continuation})
    return kvsift.json("trace", "-m", path, "--tokens", "-", *flags, input=tokens)


def error_against_fresh(kvsift, path, tokens, kept, logits):
    fresh = trace(kvsift, path, [tokens[source] for source in kept], tokens[-1:], *F32)["logits"][0]
    return np.linalg.norm(np.subtract(logits, fresh)) / np.linalg.norm(fresh)


@pytest.mark.parametrize("make", [plain, neox, partial, llama3_factors, yarn, linear])
def test_every_kind_of_rope(kvsift, tmp_path, make):
    path = make().save(tmp_path / "model.gguf")
    tokens = np.random.default_rng(1).integers(256, size=3001).tolist()
    errors = {}
    for method in ["keyrerotation(tova)", "tova"]:
        result = trace(kvsift, path, tokens[:-1], tokens[-1:], "--method", method, "--ratio", 0.99, *F32)
        errors[method] = error_against_fresh(kvsift, path, tokens, result["kept"][0][0], result["logits"][0])
    assert errors["keyrerotation(tova)"] < 1e-3
    assert errors["tova"] > 1e-2, "the test must notice keys that were not moved"


def test_a_sliding_window_does_not_drift_in_f16(kvsift, tmp_path):
    path = plain().save(tmp_path / "model.gguf")
    tokens = np.random.default_rng(2).integers(256, size=6000).tolist()
    result = trace(kvsift, path, tokens[:10], tokens[10:], "--method", "streamingllm", "--budget", 12)
    visible = [0, 1, 2, 3, *range(5991, 5999)]
    assert error_against_fresh(kvsift, path, tokens, visible, result["logits"][-1]) < 1e-3


def test_finch_carries_its_keys_through_many_chunks(kvsift, tmp_path):
    path = plain().save(tmp_path / "model.gguf")
    tokens = np.random.default_rng(3).integers(256, size=10_011).tolist()
    lists = json.dumps({"context": tokens[:-11], "question": tokens[-11:-1], "continuation": tokens[-1:]})
    flags = ["--method", "finch(heads=layer)", "--budget", 100, "--chunk", 100, *F32]
    result = kvsift.json("trace", "-m", path, "--tokens", "-", *flags, input=lists)
    assert error_against_fresh(kvsift, path, tokens, result["kept"][0][0], result["logits"][0]) < 1e-3


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_quantised_keys_err_after_a_hundred_moves_as_after_none(kvsift, tmp_path, kind):
    path = RandomModel(Shape(layers=1, kv_heads=1)).save(tmp_path / "model.gguf")
    tokens = np.random.default_rng(4).integers(256, size=10_001).tolist()
    types = ["-ctk", kind, "-ctv", "f32"]
    flags = ["--method", "keyrerotation(random)", "--budget", 200, "--chunk", 100, *types]
    moved = trace(kvsift, path, tokens[:-1], tokens[-1:], *flags)
    kept = moved["kept"][0][0]
    unmoved = trace(kvsift, path, [tokens[source] for source in kept], tokens[-1:], *types)
    errors = [error_against_fresh(kvsift, path, tokens, kept, result["logits"][0]) for result in (moved, unmoved)]
    assert errors[0] < 1.5 * errors[1]
