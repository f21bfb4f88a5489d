"""Downloads the parts of a Llama-like checkpoint from Hugging Face, and adds them to a GGUF file."""

import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (Importing it teaches NumPy the checkpoint's bfloat16.)
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

Weight = tuple[str, NDArray[Any]]


def download_text(repository: str, name: str) -> str:
    return Path(hf_hub_download(repository, name)).read_text(encoding="utf-8")


@functools.cache
def download_json(repository: str, name: str) -> Any:
    return json.loads(download_text(repository, name))


def download_weights(repository: str, shards: int = 1) -> Iterator[Weight]:
    for shard in range(1, shards + 1):
        name = "model.safetensors" if shards == 1 else f"model-{shard:05}-of-{shards:05}.safetensors"
        weights = load_file(hf_hub_download(repository, name))
        # Each is freed once it is converted.
        for source in list(weights):
            yield source, weights.pop(source)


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


def add_tokenizer(
    writer: gguf.GGUFWriter, repository: str, splitter: str, start: str, end: str, size: int | None = None
) -> None:
    """`splitter` is llama.cpp's name for its pre-tokeniser. Takes the first `size` tokens, and the merges to them."""
    tokenizer = download_json(repository, "tokenizer.json")
    ids = tokenizer["model"]["vocab"] | {added["content"]: added["id"] for added in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)[:size]
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        # As llama.cpp's converter does, since some makers leave their markers unflagged.
        is_control = added["special"] or added["content"].startswith("<|")
        types[added["id"]] = gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([merge for merge in merges if ids[merge.replace(" ", "")] < len(tokens)])
    writer.add_bos_token_id(ids[start])
    writer.add_eos_token_id(ids[end])
    writer.add_add_bos_token(False)


def add_weights(
    writer: gguf.GGUFWriter, config: dict[str, Any], weights: Iterable[Weight], kind: gguf.GGMLQuantizationType
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    width = config["hidden_size"]
    pairs = width // config["num_attention_heads"] // 2
    for source, stored in weights:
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
