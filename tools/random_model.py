"""Writes a model with random weights and no tokeniser. As a command: the shape of Llama-3.2-1B, in Q8_0."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from tools.gguf_file import save


@dataclass(frozen=True)
class Shape:
    architecture: str = "llama"
    layers: int = 2
    width: int = 128
    feed_forward: int = 128
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 32
    value_size: int | None = None
    rotary_size: int | None = None
    vocabulary: int = 256
    context: int = 4096
    rope_base: float = 10000.0
    quantized: bool = False
    last_norm: str = "output_norm"


LLAMA_1B = Shape(
    layers=16,
    width=2048,
    feed_forward=8192,
    heads=32,
    kv_heads=8,
    head_size=64,
    vocabulary=128256,
    context=131072,
    rope_base=500000.0,
    quantized=True,
)


class RandomModel:
    """A Llama-like model. Tests add other architectures' tensors and keys before they save it."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.random = np.random.default_rng(1)
        self.writer = gguf.GGUFWriter(None, shape.architecture)
        self.add_metadata()
        self.add_matrix("token_embd", self.shape.vocabulary, shape.width)
        self.add_vector(f"{shape.last_norm}.weight", shape.width)
        for layer in range(shape.layers):
            self.add_vector(f"blk.{layer}.attn_norm.weight", shape.width)
            self.add_attention(f"blk.{layer}")
            self.add_feed_forward(f"blk.{layer}")

    def add_metadata(self) -> None:
        shape, writer = self.shape, self.writer
        writer.add_name("random")
        self.add_tokenizer()
        writer.add_vocab_size(self.shape.vocabulary)
        writer.add_context_length(shape.context)
        writer.add_block_count(shape.layers)
        writer.add_embedding_length(shape.width)
        writer.add_feed_forward_length(shape.feed_forward)
        writer.add_head_count(shape.heads)
        writer.add_head_count_kv(shape.kv_heads)
        writer.add_key_length(shape.head_size)
        writer.add_value_length(shape.value_size or shape.head_size)
        writer.add_rope_dimension_count(shape.rotary_size or shape.head_size)
        writer.add_rope_freq_base(shape.rope_base)
        writer.add_layer_norm_rms_eps(1e-5)

    def add_tokenizer(self) -> None:
        self.writer.add_tokenizer_model("none")

    def add_attention(self, block: str) -> None:
        shape = self.shape
        self.add_matrix(f"{block}.attn_q", shape.heads * shape.head_size, shape.width)
        self.add_matrix(f"{block}.attn_k", shape.kv_heads * shape.head_size, shape.width)
        self.add_matrix(f"{block}.attn_v", shape.kv_heads * shape.head_size, shape.width)
        self.add_matrix(f"{block}.attn_output", shape.width, shape.heads * shape.head_size)

    def add_feed_forward(self, block: str, norm: str = "ffn_norm") -> None:
        shape = self.shape
        self.add_vector(f"{block}.{norm}.weight", shape.width)
        self.add_matrix(f"{block}.ffn_gate", shape.feed_forward, shape.width)
        self.add_matrix(f"{block}.ffn_up", shape.feed_forward, shape.width)
        self.add_matrix(f"{block}.ffn_down", shape.width, shape.feed_forward)

    def add_vector(self, name: str, size: int, low: float = 0.7, high: float = 1.3) -> None:
        self.writer.add_tensor(name, self.random.uniform(low, high, size).astype(np.float32))

    @property
    def weight_type(self) -> gguf.GGMLQuantizationType:
        return gguf.GGMLQuantizationType.Q8_0 if self.shape.quantized else gguf.GGMLQuantizationType.F32

    def draw_matrix(self, _name: str, /, *shape: int) -> Any:
        weight = self.random.standard_normal(shape, dtype=np.float32) * np.float32(shape[-1] ** -0.5)
        return gguf.quantize(weight, self.weight_type)

    def add_matrix(self, name: str, *shape: int) -> None:
        self.writer.add_tensor(f"{name}.weight", self.draw_matrix(name, *shape), raw_dtype=self.weight_type)

    def save(self, path: Path) -> Path:
        save(self.writer, path)
        return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=LLAMA_1B.layers)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    RandomModel(replace(LLAMA_1B, layers=args.layers)).save(args.output)


if __name__ == "__main__":
    main()
