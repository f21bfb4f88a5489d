"""TriAttention as a press. kvpress has none, so its authors' own code chooses the entries."""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import kvpress
import torch
from safetensors.torch import load_file, save_file
from triattention.methods import pruning_utils
from triattention.methods.triattention import TriAttention, TriAttentionConfig


def write_side_file(config, path):
    draws = torch.Generator().manual_seed(0)
    means = torch.randn(config.num_hidden_layers, config.num_attention_heads, config.head_dim, generator=draws)
    lengths = torch.hypot(*means.chunk(2, dim=-1))
    save_file({"query_mean": means, "query_abs_mean": lengths + torch.rand(lengths.shape, generator=draws)}, path)


@dataclass
class TriAttentionPress(kvpress.ScorerPress):
    offset_max_length: int = 65536
    score_aggregation: str = "mean"
    normalize_scores: bool = True

    def load(self, model, path):
        tensors = load_file(path)
        heads = list(itertools.product(*map(range, tensors["query_mean"].shape[:2])))
        stats = {
            head: pruning_utils.HeadFrequencyStats(
                torch.complex(*tensors["query_mean"][head].chunk(2)), tensors["query_abs_mean"][head]
            )
            for head in heads
        }
        options = {name: getattr(self, name) for name in TriAttentionPress.__annotations__}
        with tempfile.TemporaryDirectory() as scratch:
            model.config.save_pretrained(scratch)
            pruning_utils.save_head_frequency_stats(Path(scratch, "stats.pt"), heads, stats, {})
            places = Path(scratch, "stats.pt"), Path(scratch), torch.device("cpu"), torch.float32
            self.authors = TriAttention(TriAttentionConfig(*places, 0, per_layer_perhead_pruning=True, **options))

    def score(self, module, hidden_states, keys, values, attentions, kwargs):
        length = keys.shape[2]
        self.authors.budget = int(length * (1 - self.compression_ratio))
        self.authors.cache_positions, self.authors.absolute_position = list(range(length)), length
        # It takes all layers at once, and in this mode judges each alone.
        kept = self.authors.compute_keep_indices([(keys, values)] * module.config.num_hidden_layers)[module.layer_idx]
        return torch.zeros(keys.shape[1:3]).scatter(1, kept, 1)[None]
