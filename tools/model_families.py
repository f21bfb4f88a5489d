"""Writes a tiny model of each architecture that kvsift is tested on, with random weights and the babbler's tokens."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from tools.babbler_model import SHAPE, Babbler
from tools.gguf_file import save
from tools.random_projectors import PROJECTORS

WIDTH = SHAPE.width
WINDOW = 96
EXPERTS = 4


class Family(Babbler):
    """Subclasses change the layers."""

    def __init__(self, architecture: str, **shape: Any) -> None:
        super().__init__(replace(SHAPE, architecture=architecture, **shape))

    def set(self, key: str, value: float | list[int]) -> None:
        name = f"{self.shape.architecture}.{key}"
        if isinstance(value, list):
            self.writer.add_array(name, value)
        elif isinstance(value, float):
            self.writer.add_float32(name, value)
        else:
            self.writer.add_uint32(name, value)

    def add_norms(self, size: int, *names: str) -> None:
        for layer in range(self.shape.layers):
            for name in names:
                self.add_vector(f"blk.{layer}.{name}_norm.weight", size)

    def add_experts(self, block: str) -> None:
        width = self.shape.width
        self.add_matrix(f"{block}.ffn_gate_inp", EXPERTS, width)
        for part in ("gate", "up", "down"):
            self.add_matrix(f"{block}.ffn_{part}_exps", EXPERTS, width, width)

    def set_experts(self) -> None:
        self.set("expert_count", EXPERTS)
        self.set("expert_used_count", 2)
        self.set("expert_feed_forward_length", self.shape.width)


def llama3() -> Family:
    model = Family("llama", heads=8, kv_heads=1, head_size=80)
    model.add_vector("rope_freqs.weight", 40, 1, 8)
    return model


def mistral() -> Family:
    model = Family("mistral3")
    model.writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    model.writer.add_rope_scaling_factor(16.0)
    model.writer.add_rope_scaling_orig_ctx_len(256)
    model.set("attention.temperature_scale", 0.1)
    return model


def qwen2(architecture: str = "qwen2") -> Family:
    model = Family(architecture)
    for layer in range(2):
        for part, size in {"q": 128, "k": 64, "v": 64}.items():
            model.add_vector(f"blk.{layer}.attn_{part}.bias", size, -1, 1)
    return model


def qwen2vl() -> Family:
    model = qwen2("qwen2vl")
    model.set("rope.dimension_sections", [4, 6, 6, 0])
    return model


def qwen3() -> Family:
    model = Family("qwen3", heads=3, kv_heads=3, head_size=128)
    model.add_norms(128, "attn_q", "attn_k")
    return model


def qwen3moe(**shape: int) -> Family:
    class Experts(Family):
        def add_feed_forward(self, block: str, norm: str = "ffn_norm") -> None:
            self.add_vector(f"{block}.{norm}.weight", self.shape.width)
            self.add_experts(block)

    model = Experts("qwen3moe", **shape)
    model.set_experts()
    model.add_norms(32, "attn_q", "attn_k")
    return model


class Fused(Family):
    def add_feed_forward(self, block: str, norm: str = "ffn_norm") -> None:
        self.add_vector(f"{block}.{norm}.weight", WIDTH)
        self.add_matrix(f"{block}.ffn_up", 2 * WIDTH, WIDTH)
        self.add_matrix(f"{block}.ffn_down", WIDTH, WIDTH)


def phi3(short: float = 1, long: float = 4) -> Family:
    model = Fused("phi3", rotary_size=24)
    model.writer.add_rope_scaling_orig_ctx_len(1024)
    model.writer.add_rope_scaling_attn_factors(1.2)
    model.add_vector("rope_factors_short.weight", 12, short, short)
    model.add_vector("rope_factors_long.weight", 12, long, long)
    return model


def phi3_short() -> Family:
    return phi3(long=1)


def phi3_long() -> Family:
    return phi3(short=4)


def gemma2() -> Family:
    model = Family("gemma2", layers=4)
    model.add_norms(WIDTH, "post_attention", "post_ffw")
    model.set("attention.sliding_window", WINDOW)
    model.set("attn_logit_softcapping", 2.0)
    return model


def gemma3(layers: int = 6, **shape: int) -> Family:
    model = Family("gemma3", layers=layers, **shape)
    model.add_norms(model.shape.width, "post_attention", "post_ffw")
    model.add_norms(32, "attn_q", "attn_k")
    model.set("attention.sliding_window", WINDOW)
    model.set("rope.freq_base_swa", 1000.0)
    return model


def gpt_oss() -> Family:
    class Sinks(Family):
        def add_feed_forward(self, block: str, norm: str = "post_attention_norm") -> None:
            self.add_vector(f"{block}.attn_output.bias", WIDTH, -0.1, 0.1)
            self.add_vector(f"{block}.attn_sinks.weight", self.shape.heads, 1, 6)
            self.add_vector(f"{block}.{norm}.weight", WIDTH)
            self.add_experts(block)
            self.add_vector(f"{block}.ffn_gate_inp.bias", EXPERTS)
            for part in ("gate", "up", "down"):
                self.writer.add_tensor(f"{block}.ffn_{part}_exps.bias", np.zeros((EXPERTS, WIDTH), np.float32))

    model = Sinks("gpt-oss", layers=4)
    model.add_matrix("output", SHAPE.vocabulary, WIDTH)
    model.set_experts()
    model.set("attention.sliding_window", WINDOW)
    return model


def smollm3() -> Family:
    return Family("smollm3", layers=4)


class Convolutions(Family):
    def add_attention(self, block: str) -> None:
        if block in ("blk.1", "blk.3"):
            super().add_attention(block)
            for part in "qk":
                self.add_vector(f"{block}.attn_{part}_norm.weight", 32)
            return
        self.add_matrix(f"{block}.shortconv.conv", WIDTH, 3)
        self.add_matrix(f"{block}.shortconv.in_proj", 3 * WIDTH, WIDTH)
        self.add_matrix(f"{block}.shortconv.out_proj", WIDTH, WIDTH)

    def with_two_attentions(self) -> Family:
        del self.writer.kv_data[0][f"{self.shape.architecture}.attention.head_count_kv"]
        self.set("attention.head_count_kv", [0, 2, 0, 2])
        self.set("shortconv.l_cache", 3)
        return self


def lfm2() -> Family:
    return Convolutions("lfm2", layers=4, last_norm="token_embd_norm").with_two_attentions()


class DeltaNet(Family):
    def add_attention(self, block: str) -> None:
        width = self.shape.width
        if block in ("blk.1", "blk.3", "blk.4"):
            for part, rows in {"q": 256, "k": 64, "v": 64}.items():
                self.add_matrix(f"{block}.attn_{part}", rows, width)
            self.add_matrix(f"{block}.attn_output", width, 128)
            for part in "qk":
                self.add_vector(f"{block}.attn_{part}_norm.weight", 32)
            return
        for name, rows in {"attn_qkv": 256, "attn_gate": 128, "ssm_beta": 4, "ssm_alpha": 4}.items():
            self.add_matrix(f"{block}.{name}", rows, width)
        self.add_matrix(f"{block}.ssm_out", width, 128)
        self.add_matrix(f"{block}.ssm_conv1d", 256, 4)
        self.add_vector(f"{block}.ssm_dt.bias", 4)
        self.add_vector(f"{block}.ssm_a", 4, -0.05, -0.002)
        self.add_vector(f"{block}.ssm_norm.weight", 32)

    def add_feed_forward(self, block: str, norm: str = "post_attention_norm") -> None:
        super().add_feed_forward(block, norm)


def delta_net(kind: type[Family], **shape: int) -> Family:
    model = kind("qwen35", rotary_size=16, **shape)
    model.set("rope.dimension_sections", [3, 3, 2, 0])
    model.set("full_attention_interval", 2)
    sizes = {"conv_kernel": 4, "inner_size": 128, "state_size": 32, "time_step_rank": 4, "group_count": 2}
    for name, size in sizes.items():
        model.set(f"ssm.{name}", size)
    return model


def qwen35(**shape: int) -> Family:
    return delta_net(DeltaNet, layers=4, **shape)


def counter() -> Family:
    """After token t it predicts t + 1, up to its width. Its MTP head is right only with the right hidden state."""
    step = np.roll(np.eye(WIDTH, dtype=np.float32), 1, axis=0)
    nothing = np.zeros_like(step)
    given = {
        "token_embd": np.resize(np.eye(WIDTH, dtype=np.float32), (SHAPE.vocabulary, WIDTH)),
        "output": np.pad(step, ((0, SHAPE.vocabulary - WIDTH), (0, 0))),
        "blk.4.nextn.eh_proj": np.hstack([nothing, step]),
    }

    class Counter(DeltaNet):
        def add_matrix(self, name: str, *shape: int) -> None:
            if name.endswith(("attn_output", "ssm_out", "ffn_down")):
                given[name] = np.zeros(shape, np.float32)
            if name in given:
                self.writer.add_tensor(f"{name}.weight", given[name])
            else:
                super().add_matrix(name, *shape)

    model = delta_net(Counter, layers=5)
    model.set("nextn_predict_layers", 1)
    model.add_matrix("output")
    model.add_matrix("blk.4.nextn.eh_proj")
    for part in "eh":
        model.add_vector(f"blk.4.nextn.{part}norm.weight", WIDTH)
    return model


def deepseek2() -> Family:
    rank, rotary, head = 64, 32, 32

    class Latent(Family):
        def add_attention(self, block: str) -> None:
            heads = self.shape.heads
            self.add_matrix(f"{block}.attn_q_a", rank, WIDTH)
            self.add_vector(f"{block}.attn_q_a_norm.weight", rank)
            self.add_matrix(f"{block}.attn_q_b", heads * (head + rotary), rank)
            self.add_matrix(f"{block}.attn_kv_a_mqa", rank + rotary, WIDTH)
            self.add_vector(f"{block}.attn_kv_a_norm.weight", rank)
            self.add_matrix(f"{block}.attn_k_b", heads, rank, head)
            self.add_matrix(f"{block}.attn_v_b", heads, head, rank)
            self.add_matrix(f"{block}.attn_output", WIDTH, heads * head)

    model = Latent("deepseek2", kv_heads=1, head_size=rank + rotary, value_size=rank, rotary_size=rotary)
    model.set_experts()
    model.set("leading_dense_block_count", 2)
    model.set("expert_shared_count", 1)
    model.set("expert_weights_scale", 1.0)
    sizes = {"q_lora_rank": rank, "kv_lora_rank": rank, "key_length_mla": head + rotary, "value_length_mla": head}
    for name, size in sizes.items():
        model.set(f"attention.{name}", size)
    return model


def gemma4(shared: int = 2) -> Family:
    """Its last layers read earlier ones' caches. Full layers have larger heads, and one product for keys and values."""
    slides = [True, False, True, False, True, False]

    class Shared(Family):
        def add_attention(self, block: str) -> None:
            layer = int(block.removeprefix("blk."))
            size = 32 if slides[layer] else 64
            self.add_matrix(f"{block}.attn_q", 4 * size, WIDTH)
            self.add_vector(f"{block}.attn_q_norm.weight", size, 0.1, 0.3)
            self.add_matrix(f"{block}.attn_output", WIDTH, 4 * size)
            self.add_matrix(f"{block}.inp_gate", 16, WIDTH)
            self.add_matrix(f"{block}.proj", WIDTH, 16)
            if layer < len(slides) - shared:
                self.add_vector(f"{block}.attn_k_norm.weight", size)
                for part in "kv" if slides[layer] else "k":
                    self.add_matrix(f"{block}.attn_{part}", 2 * size, WIDTH)

    model = Shared("gemma4", layers=len(slides), head_size=64)
    model.add_norms(WIDTH, "post_attention", "post_ffw", "post")
    model.writer.add_tensor("rope_freqs.weight", np.array([1.0] * 8 + [1e30] * 24, np.float32))
    model.add_matrix("per_layer_token_embd", SHAPE.vocabulary, 16 * len(slides))
    model.add_matrix("per_layer_model_proj", 16 * len(slides), WIDTH)
    model.add_vector("per_layer_proj_norm.weight", 16)
    model.writer.add_array("gemma4.attention.sliding_window_pattern", slides)
    model.set("embedding_length_per_layer_input", 16)
    model.set("rope.dimension_count_swa", 32)
    model.set("rope.freq_base_swa", 1000.0)
    sizes = {"sliding_window": WINDOW, "shared_kv_layers": shared, "key_length_swa": 32, "value_length_swa": 32}
    for name, size in sizes.items():
        model.set(f"attention.{name}", size)
    return model


def gemma4_unshared() -> Family:
    return gemma4(shared=0)


def llama4() -> Family:
    """llama.cpp fixes its chunks at 8,192 tokens."""
    model = Family("llama4", layers=4, heads=2, kv_heads=1, context=16384)
    model.set_experts()
    model.set("interleave_moe_layer_step", 0)
    return model


def glm4() -> Family:
    model = Fused("glm4", rotary_size=16)
    model.add_norms(WIDTH, "post_attention", "post_ffw")
    return model


def glm4moe() -> Family:
    class Experts(Family):
        def add_feed_forward(self, block: str, norm: str = "post_attention_norm") -> None:
            if block == "blk.0":
                return super().add_feed_forward(block, norm)
            self.add_vector(f"{block}.{norm}.weight", WIDTH)
            self.add_vector(f"{block}.exp_probs_b.bias", EXPERTS, -0.1, 0.1)
            self.add_experts(block)
            for part in ("gate", "up", "down"):
                self.add_matrix(f"{block}.ffn_{part}_shexp", WIDTH, WIDTH)

    model = Experts("glm4moe", rotary_size=16)
    model.set_experts()
    model.set("leading_dense_block_count", 1)
    model.set("expert_shared_count", 1)
    return model


def lfm3() -> Family:
    """Convolutions, a window and full attention together."""

    class Gated(Convolutions):
        def add_attention(self, block: str) -> None:
            super().add_attention(block)
            if block in ("blk.1", "blk.3"):
                self.add_matrix(f"{block}.attn_gate", self.shape.heads, WIDTH)

    model = Gated("lfm3", layers=4).with_two_attentions()
    model.add_vector("rope_freqs.weight", 16, 1, 2)
    model.writer.add_array("lfm3.attention.sliding_window_pattern", [False, True, False, False])
    model.set("attention.sliding_window", WINDOW)
    model.set("rope.freq_base_swa", 1000.0)
    return model


def mamba_hybrid() -> Family:
    class Scans(Family):
        def add_attention(self, block: str) -> None:
            if block == "blk.1":
                return super().add_attention(block)
            self.add_matrix(f"{block}.ssm_in", 2 * 256 + 2 * 16 + 8, WIDTH)
            self.add_matrix(f"{block}.ssm_conv1d", 256 + 2 * 16, 4)
            self.add_vector(f"{block}.ssm_conv1d.bias", 256 + 2 * 16, -0.1, 0.1)
            self.add_matrix(f"{block}.ssm_out", WIDTH, 256)
            self.add_vector(f"{block}.ssm_dt.bias", 8)
            self.add_vector(f"{block}.ssm_norm.weight", 256)
            self.writer.add_tensor(f"{block}.ssm_a", np.full((8, 1), -0.02, np.float32))
            self.writer.add_tensor(f"{block}.ssm_d", np.ones((8, 1), np.float32))

    model = Scans("granitehybrid", layers=3)
    del model.writer.kv_data[0]["granitehybrid.attention.head_count_kv"]
    model.set("attention.head_count_kv", [0, 2, 0])
    sizes = {"conv_kernel": 4, "inner_size": 256, "state_size": 16, "time_step_rank": 8, "group_count": 1}
    for name, size in sizes.items():
        model.set(f"ssm.{name}", size)
    return model


def alibi() -> Family:
    return Family("refact", heads=6, kv_heads=2, width=192)


FAMILIES: list[Callable[[], Family]] = [
    *(llama3, mistral, qwen2, qwen2vl, qwen3, qwen3moe, phi3, phi3_short, phi3_long),
    *(gemma2, gemma3, gpt_oss, smollm3, lfm2, qwen35, deepseek2, alibi),
    *(gemma4, gemma4_unshared, llama4, glm4, glm4moe, lfm3, mamba_hybrid),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for make in FAMILIES:
        make().save(folder / f"{make.__name__}.gguf")
    # K-quants need rows of 256.
    wide = {"width": 256, "feed_forward": 256}
    kinds = {"plain": Family("llama", **wide), "sliding": gemma3(**wide), "hybrid": qwen35(**wide)}
    for name, model in (kinds | {"experts": qwen3moe(**wide)}).items():
        model.save(folder / f"wide_{name}.gguf")
    counter().save(folder / "counter.gguf")
    for projector in PROJECTORS:
        save(projector(), folder / f"{projector.__name__}-mmproj.gguf")


if __name__ == "__main__":
    main()
