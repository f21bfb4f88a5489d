"""Downloads GPT-2 (OpenAI, MIT) and SmolVLM-256M-Instruct (Hugging Face, Apache-2.0), and writes them as f32 GGUF."""

import argparse
from pathlib import Path

import gguf
import numpy as np

from tools.checkpoint import add_shape, add_tokenizer, add_weights, download_json, download_weights
from tools.gguf_file import save
from tools.random_projectors import Encoder, start_projector

GPT2 = "openai-community/gpt2"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def gpt2() -> gguf.GGUFWriter:
    config = download_json(GPT2, "config.json")
    writer = gguf.GGUFWriter(None, "gpt2")
    writer.add_name("gpt2")
    writer.add_context_length(config["n_positions"])
    writer.add_block_count(config["n_layer"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    add_tokenizer(writer, GPT2, "gpt-2", "<|endoftext|>", "<|endoftext|>")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for source, weight in download_weights(GPT2):
        # The only tensor without a name is the causal mask. The layers' matrices are stored input first.
        if name := names.get_name(source, try_suffixes=[".weight", ".bias"]):
            writer.add_tensor(name, np.ascontiguousarray(weight.T) if source.startswith("h.") else weight)
    return writer


def smolvlm() -> gguf.GGUFWriter:
    config = download_json(SMOLVLM, "config.json")["text_config"]
    writer = gguf.GGUFWriter(None, "llama")
    writer.add_name(SMOLVLM.partition("/")[2])
    add_shape(writer, config)
    add_tokenizer(writer, SMOLVLM, "smollm", "<|im_start|>", "<end_of_utterance>")
    writer.add_chat_template(download_json(SMOLVLM, "tokenizer_config.json")["chat_template"])
    weights = (
        (name.replace("text_model.", ""), weight)
        for name, weight in download_weights(SMOLVLM)
        if name.startswith(("model.text_model.", "lm_head."))
    )
    add_weights(writer, config, weights, gguf.GGMLQuantizationType.F32)
    return writer


def smolvlm_projector(longest_edge: int) -> gguf.GGUFWriter:
    config = download_json(SMOLVLM, "config.json")
    vision = config["vision_config"]
    sizes = ("image_size", "patch_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    encoder = Encoder(*(vision[size] for size in sizes))
    writer = start_projector("idefics3", encoder, config["text_config"]["hidden_size"])
    writer.add_uint32("clip.vision.projector.scale_factor", config["scale_factor"])
    writer.add_uint32("clip.vision.preproc_image_size", longest_edge)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, encoder.layers)
    for source, weight in download_weights(SMOLVLM):
        if source.startswith(("model.vision_model.", "model.connector.")):
            writer.add_tensor(
                names.get_name(source, try_suffixes=[".weight", ".bias"]) or source, weight.astype(np.float32)
            )
    return writer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--longest-edge", type=int, default=2048, help="What SmolVLM scales a picture to, in tiles of 512"
    )
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    save(gpt2(), args.folder / "gpt2.gguf")
    save(smolvlm(), args.folder / "smolvlm.gguf")
    save(smolvlm_projector(args.longest_edge), args.folder / "smolvlm-mmproj.gguf")


if __name__ == "__main__":
    main()
