"""Downloads one of the SmolLM2 Instruct models (Hugging Face, Apache-2.0) and writes it as a GGUF file."""

import argparse
import functools
import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (Importing it teaches NumPy the checkpoint's bfloat16.)
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

from tools.gguf_file import save

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"

Weights = dict[str, NDArray[Any]]


@functools.cache
def download_json(name: str, repository: str = REPOSITORY) -> Any:
    return json.loads(Path(hf_hub_download(repository, name)).read_bytes())


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    """Takes the first `vocab_size` tokens, and the merges that lead to them."""
    tokenizer = download_json("tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)[: config["vocab_size"]]
    merges = [merge for merge in tokenizer["model"]["merges"] if ids[merge.replace(" ", "")] < len(tokens)]
    control = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(download_json("tokenizer_config.json")["chat_template"])


def download_weights(repository: str = REPOSITORY) -> Weights:
    return load_file(hf_hub_download(repository, "model.safetensors"))


def add_weights(
    writer: gguf.GGUFWriter, config: dict[str, Any], weights: Weights, kind: gguf.GGMLQuantizationType
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    width = config["hidden_size"]
    pairs = width // config["num_attention_heads"] // 2
    for source, stored in weights.items():
        weight = stored.astype(np.float32)
        if source.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring channels; the checkpoint pairs each with one half a head away.
            weight = weight.reshape(-1, 2, pairs, width).swapaxes(1, 2).reshape(weight.shape)
        name = names.get_name(source, try_suffixes=[".weight"])
        if name is None:
            raise ValueError(f"the model has a tensor that a Llama does not: {source}")
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
        else:
            writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--type", choices=["q8_0", "f32"], required=True)
    parser.add_argument("--size", choices=["135M", "360M", "1.7B"], default="135M")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    repository = REPOSITORY.replace("135M", args.size)
    config = download_json("config.json", repository)
    writer = gguf.GGUFWriter(None, "llama")
    writer.add_name(repository.partition("/")[2])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32 if args.type == "f32" else gguf.LlamaFileType.MOSTLY_Q8_0)
    add_shape(writer, config)
    add_tokenizer(writer, config)
    add_weights(writer, config, download_weights(repository), gguf.GGMLQuantizationType[args.type.upper()])
    save(writer, args.output)


if __name__ == "__main__":
    main()
