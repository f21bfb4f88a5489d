"""Downloads a chat model, and writes it as a GGUF file. All are under Apache-2.0: Granite is IBM's, and SmolLM is
Hugging Face's."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from tools.checkpoint import (
    Weight,
    add_shape,
    add_tokenizer,
    add_weights,
    download_json,
    download_text,
    download_weights,
)
from tools.gguf_file import save

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
GRANITE = "ibm-granite/granite-4.0-350m"

Kind = gguf.GGMLQuantizationType
FILE_TYPES = {
    Kind.F32: gguf.LlamaFileType.ALL_F32,
    Kind.BF16: gguf.LlamaFileType.MOSTLY_BF16,
    Kind.Q8_0: gguf.LlamaFileType.MOSTLY_Q8_0,
}


def start(architecture: str, repository: str, weights: Iterable[Weight], kind: Kind) -> gguf.GGUFWriter:
    config = download_json(repository, "config.json")
    writer = gguf.GGUFWriter(None, architecture)
    writer.add_name(repository.partition("/")[2])
    writer.add_file_type(FILE_TYPES[kind])
    add_shape(writer, config)
    add_weights(writer, config, weights, kind)
    return writer


def add_smollm2_tokenizer(writer: gguf.GGUFWriter, size: int | None = None) -> None:
    add_tokenizer(writer, SMOLLM2, "smollm", "<|im_start|>", "<|im_end|>", size)
    writer.add_chat_template(download_json(SMOLLM2, "tokenizer_config.json")["chat_template"])


def smollm2(size: str, kind: Kind) -> gguf.GGUFWriter:
    repository = SMOLLM2.replace("135M", size)
    writer = start("llama", repository, download_weights(repository), kind)
    add_smollm2_tokenizer(writer)
    return writer


def smollm3(kind: Kind) -> gguf.GGUFWriter:
    writer = start("smollm3", SMOLLM3, download_weights(SMOLLM3, shards=2), kind)
    add_tokenizer(writer, SMOLLM3, "smaug-bpe", "<|begin_of_text|>", "<|im_end|>")
    writer.add_chat_template(download_text(SMOLLM3, "chat_template.jinja"))
    return writer


def granite_weights() -> Iterator[Weight]:
    """By a Llama's names. One matrix holds the gate, and then the projection up."""
    for name, weight in download_weights(GRANITE):
        if "input_linear" in name:
            for part, half in zip(("gate", "up"), np.split(weight, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weight


def granite(kind: Kind) -> gguf.GGUFWriter:
    config = download_json(GRANITE, "config.json")
    writer = start("granite", GRANITE, granite_weights(), kind)
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    add_tokenizer(writer, GRANITE, "dbrx", "<|end_of_text|>", "<|end_of_text|>")
    writer.add_chat_template(download_text(GRANITE, "chat_template.jinja"))
    return writer


MODELS: dict[str, Callable[[Kind], gguf.GGUFWriter]] = {
    **{f"smollm2-{size}": partial(smollm2, size) for size in ("135M", "360M", "1.7B")},
    "smollm3-3B": smollm3,
    "granite-350M": granite,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("type", choices=[kind.name for kind in FILE_TYPES])
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    save(MODELS[args.model](gguf.GGMLQuantizationType[args.type]), args.output)


if __name__ == "__main__":
    main()
