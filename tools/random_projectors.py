"""Tiny vision encoders with random weights, for the models of model_families."""

from collections.abc import Mapping
from dataclasses import dataclass

import gguf
import numpy as np

from tools.babbler_model import SHAPE

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Encoder:
    image_size: int
    patch_size: int
    width: int = 64
    feed_forward: int = 96
    layers: int = 2
    heads: int = 2

    def shapes(self) -> dict[str, tuple[int, ...]]:
        width = self.width
        layer = {f"attn_{part}": (width, width) for part in ("q", "k", "v", "out")}
        layer |= {"ffn_up": (self.feed_forward, width), "ffn_down": (width, self.feed_forward)}
        shapes: dict[str, tuple[int, ...]] = {"v.patch_embd.weight": (width, 3, self.patch_size, self.patch_size)}
        for block in range(self.layers):
            for name, shape in (layer | {"ln1": (width,), "ln2": (width,)}).items():
                shapes |= {f"v.blk.{block}.{name}.weight": shape, f"v.blk.{block}.{name}.bias": shape[:1]}
        return shapes


def start_projector(kind: str, encoder: Encoder, model_width: int) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(None, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_string("clip.projector_type", kind)
    sizes = {
        "image_size": encoder.image_size,
        "patch_size": encoder.patch_size,
        "embedding_length": encoder.width,
        "feed_forward_length": encoder.feed_forward,
        "block_count": encoder.layers,
        "attention.head_count": encoder.heads,
        "projection_dim": model_width,
    }
    for name, size in sizes.items():
        writer.add_uint32(f"clip.vision.{name}", size)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    writer.add_array("clip.vision.image_mean", [0.5] * 3)
    writer.add_array("clip.vision.image_std", [0.5] * 3)
    return writer


def random_projector(kind: str, encoder: Encoder, others: Shapes) -> gguf.GGUFWriter:
    writer = start_projector(kind, encoder, SHAPE.width)
    random = np.random.default_rng(1)
    for name, shape in {**encoder.shapes(), **others}.items():
        if len(shape) == 1:
            weight = random.uniform(-0.1, 0.1, shape) + name.endswith("weight")
        else:
            weight = random.standard_normal(shape) * np.prod(shape[1:]) ** -0.5
        writer.add_tensor(name, weight.astype(np.float32))
    return writer


def perceptron(inputs: int) -> Shapes:
    width = SHAPE.width
    return {"mm.0.weight": (width, inputs), "mm.0.bias": (width,), "mm.2.weight": (width, width), "mm.2.bias": (width,)}


def llava() -> gguf.GGUFWriter:
    """24 x 24 patches, read causally."""
    return random_projector(
        "mlp", Encoder(96, 4), {"v.class_embd": (64,), "v.position_embd.weight": (577, 64), **perceptron(64)}
    )


def qwen2vl() -> gguf.GGUFWriter:
    """A token for every 28 x 28 pixels, with a position on each of three axes."""
    others = {"v.patch_embd.weight.1": (64, 3, 14, 14), **perceptron(4 * 64)}
    return random_projector("qwen2vl_merger", Encoder(560, 14), others)


def gemma3() -> gguf.GGUFWriter:
    """12 x 12 tokens that see each other, which is more than the model's window."""
    others = {
        "v.position_embd.weight": (576, 64),
        "mm.soft_emb_norm.weight": (64,),
        "mm.input_projection.weight": (64, SHAPE.width),
    }
    writer = random_projector("gemma3", Encoder(96, 4), others)
    writer.add_uint32("clip.vision.projector.scale_factor", 2)
    return writer


def gemma4() -> gguf.GGUFWriter:
    """A token for every 24 x 24 pixels. They see each other, but only in the model's sliding layers."""
    others = {"v.position_embd.weight": (2, 512, 64), "mm.input_projection.weight": (SHAPE.width, 64)}
    return random_projector("gemma4v", Encoder(96, 8), others)


PROJECTORS = [llava, qwen2vl, gemma3, gemma4]
