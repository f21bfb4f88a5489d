"""What a press would download or draw at random, made here so that kvpress and kvsift get the same.

Side files have random weights, and kvpress's own classes write them, so their layout is the published one.
"""

import contextlib
import itertools
import tempfile
from pathlib import Path
from unittest import mock

import kvpress
import numpy as np
import peft
import torch
import triattention_press
from kvpress.presses.expected_attention_with_stats import ExpectedAttentionStats
from kvpress.presses.fastkvzip_press import FastKVzipGate
from kvpress.presses.kvzap_press import KVzapConfig, KVzapModel
from kvpress.presses.qfilter_press import QFilters
from safetensors.torch import load_file, save_file

RESTORE_TOKENS = 8


def write_side_files(model, folder):
    config = model.config
    layers, heads, kv_heads = config.num_hidden_layers, config.num_attention_heads, config.num_key_value_heads
    size, width = config.head_dim, config.hidden_size
    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)

    def publish(module, name):
        with tempfile.TemporaryDirectory() as scratch:
            module.save_pretrained(scratch)
            (folder / f"{name}.safetensors").write_bytes(Path(scratch, "model.safetensors").read_bytes())

    for name, hidden, dtype in ("kvzap_linear", None, torch.float16), ("kvzap_mlp", 24, torch.bfloat16):
        shape = KVzapConfig(input_dim=width, output_dim=kv_heads, n_modules=layers, hidden_dim=hidden)
        publish(KVzapModel(shape).to(dtype), name)
    publish(QFilters(layers, kv_heads, size), "qfilter")

    stats = ExpectedAttentionStats(layers, heads, size, "none", "parity", 0, 0, 4)
    factor = torch.randn(layers, heads, size, size) * size**-0.5
    stats.query_mean.normal_()
    stats.query_cov.copy_(factor @ factor.mT)
    publish(stats, "stats")
    triattention_press.write_side_file(config, folder / "triattention.safetensors")

    gates = make_gates(config)
    for weight in gates.parameters():
        weight.normal_(0, width**-0.5 if weight.ndim == 2 else 1)
    save_file(gates.bfloat16().state_dict(), folder / "fastkvzip.safetensors")

    removed = torch.arange(1, 100).view(-1, 1, 1) / 100 + 0.15 * torch.randn(99, layers, kv_heads)
    np.save(folder / "lukv.npy", removed.clamp(0, 0.9).double().numpy())

    adapter = peft.LoraConfig(r=2, lora_alpha=4, target_modules="all-linear", init_lora_weights=False)
    adapter.task_type = "CAUSAL_LM"
    peft.get_peft_model(type(model)(config), adapter).save_pretrained(folder / "restorekv")
    (folder / "restorekv/README.md").unlink()
    embeddings = {"restore_embeddings": torch.randn(RESTORE_TOKENS, width)}
    save_file(embeddings, folder / "restorekv/restore_embeddings.safetensors")


def make_gates(config):
    group = config.num_attention_heads // config.num_key_value_heads
    shape = config.hidden_size, config.num_key_value_heads, group, torch.float32
    return torch.nn.ModuleList(FastKVzipGate(layer, *shape) for layer in range(config.num_hidden_layers))


def give_side_file(press, model, path):
    """Does what the press's own loader would after its download."""
    press.post_init_from_model = lambda _: None
    if isinstance(press, triattention_press.TriAttentionPress):
        press.load(model, path)
    elif isinstance(press, kvpress.LUKVPress):
        press._budget_curves = np.load(path)
    elif isinstance(press, kvpress.RestoreKVPress):
        press.restore_embeddings = load_file(path / "restore_embeddings.safetensors")["restore_embeddings"]
        if press.adapter_name not in getattr(model, "peft_config", {}):
            model.load_adapter(str(path), adapter_name=press.adapter_name)
        model.disable_adapters()
    else:
        give_weights(press, model.config, {name: weight.float() for name, weight in load_file(path).items()})


def give_weights(press, config, weights):
    if isinstance(press, kvpress.KVzapPress):
        hidden = len(weights["layers.0.0.bias"]) if "layers.0.0.bias" in weights else None
        sizes = {"input_dim": config.hidden_size, "output_dim": config.num_key_value_heads}
        press.kvzap_model = KVzapModel(KVzapConfig(**sizes, n_modules=config.num_hidden_layers, hidden_dim=hidden))
        press.kvzap_model.load_state_dict(weights)
    elif isinstance(press, kvpress.FastKVzipPress):
        press.gates = make_gates(config)
        press.gates.load_state_dict(weights)
    elif isinstance(press, kvpress.QFilterPress):
        press.q_filters = weights["q_filters"]
    else:
        press.mu, press.cov = weights["query_mean"], weights["query_cov"]


def sketch(layer, head, size, columns):
    """The normal draws of kvsift's sketch with seed 0, moved from GGUF's order of channels to kvpress's."""
    bits = np.random.RandomState(1009 * layer + head).randint(0, 2**32, (size, columns, 2), dtype=np.uint32)
    draws = np.sqrt(-2 * np.log((bits[..., 0] + 1.0) / 2**32)) * np.cos(2 * np.pi * (bits[..., 1] / 2**32))
    return torch.tensor(np.concatenate([draws[0::2], draws[1::2]]), dtype=torch.float32)


def fix_draws(press, model, chance):
    """Makes a press's random draws those of kvsift."""

    def with_patch(name, patch):
        inner = getattr(press, name)

        def patched(*args, **kwargs):
            with patch:
                return inner(*args, **kwargs)

        setattr(press, name, patched)

    if isinstance(press, kvpress.LeverageScorePress | kvpress.CompactorPress):
        layers = itertools.cycle(range(model.config.num_hidden_layers))

        def randn(_batch, heads, size, columns, **_):
            layer = next(layers)
            return torch.stack([sketch(layer, head, size, columns) for head in range(heads)])[None]

        with_patch("score", mock.patch.object(torch, "randn", randn))
    if isinstance(press, kvpress.CAMPress):
        with_patch("compress", mock.patch.object(torch, "bernoulli", lambda p: (p > chance).float()))


def construct(kind, args, keywords, model, folder):
    """Builds a press from the arguments of a kvsift expression, some of which kvpress lacks."""
    file, chance = keywords.pop("file", None), keywords.pop("merge_above", None)
    press = kind(*args, **keywords)
    if file:
        give_side_file(press, model, folder / file)
    fix_draws(press, model, chance)
    return press


@contextlib.contextmanager
def counting_restored_tokens(cache):
    """RestoreKV's entries stay in the cache, so they count as tokens fed."""
    append = kvpress.RestoreKVPress.append_restore_tokens

    def counted(press, model):
        cache.tokens_fed += press.num_restore_tokens
        append(press, model)

    with mock.patch.object(kvpress.RestoreKVPress, "append_restore_tokens", counted):
        yield
