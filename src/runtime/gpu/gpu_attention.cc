#include "runtime/gpu/gpu_attention.h"

#include <algorithm>

#include "runtime/gpu/gpu_weights.h"
#include "runtime/gpu/row_format.h"

namespace kvsift {

ggml_tensor* GpuAttention::Stored(EntryPart part) {
  const ggml_tensor& all = part == EntryPart::kKey || shape_.is_latent ? *heads_.keys : *heads_.values;
  const size_t head_bytes = heads_.stride * all.nb[1];
  return graph_.Part(
      all, {part == EntryPart::kKey ? shape_.key_size : shape_.value_size, heads_.shape.rows(), 1, heads_.heads},
      {all.nb[1], head_bytes, head_bytes}, 0);
}

// llama.cpp's queries are [channel, token, head].
ggml_tensor* GpuAttention::Queries(TokenRange tokens) {
  const ggml_tensor& given = *node_.src[0];
  ggml_tensor* queries = graph_.Part(
      given, {shape_.key_size, tokens.size(), shape_.group, heads_.heads},
      {given.nb[1], given.nb[2], shape_.group * given.nb[2]},
      (readers_[0].first_token + tokens.begin) * given.nb[1] + heads_.first_head * shape_.group * given.nb[2]);
  return IsSpread(heads_.layout, EntryPart::kKey) ? graph_.Spread(queries) : graph_.Aligned(queries);
}

ggml_tensor* GpuAttention::Biased(ggml_tensor* mask, TokenRange tokens) {
  const Reader& reader = readers_[0];
  const PagedHead tags = reader.store->Pages(heads_.first_head);
  const size_t stem = heads_.shape.stems[0];
  const size_t size = stem + reader.columns->size();
  // Entries before a tail have consecutive positions.
  const auto position = [&](size_t slot) {
    const size_t before = SaturatingSub(size - tags.size, slot);
    return static_cast<float>(tags.tag(slot + before - (size - tags.size)).position -
                              tags.tag(tags.size - 1).position) -
           static_cast<float>(before);
  };
  std::vector<float> of_rows(heads_.shape.rows());
  for (size_t slot = 0; slot < size; ++slot)
    of_rows[heads_.shape.stem_rows - stem + (slot < stem ? slot : stem + (*reader.columns)[slot - stem])] =
        position(slot);
  std::vector<float> own;
  for (size_t token = tokens.begin; token < tokens.end; ++token)
    own.push_back(position(size - reader.item->tokens + token));
  return WithBiases(graph_, ggml_cast(graph_, mask, GGML_TYPE_F32), of_rows, own,
                    std::span(shape_.slopes).subspan(heads_.first_head * shape_.group, shape_.group));
}

ggml_tensor* GpuAttention::WeightsOf(TokenRange tokens) {
  ggml_tensor* mask = masks_.Of(readers_, heads_.shape, tokens);
  ggml_tensor* queries = Queries(tokens);
  return Weights(graph_, Stored(EntryPart::kKey), ggml_is_contiguous(queries) ? queries : ggml_cont(graph_, queries),
                 shape_.slopes.empty() ? mask : Biased(mask, tokens), shape_.scale,
                 shape_.RulesFrom(heads_.first_head * shape_.group));
}

ggml_tensor* GpuAttention::WeightedValues(ggml_tensor* weights) {
  ggml_tensor* values = Stored(EntryPart::kValue);
  if (ggml_is_quantized(values->type)) values = ggml_cast(graph_, values, GGML_TYPE_F32);
  ggml_tensor* sums = ggml_mul_mat(graph_, ggml_cont(graph_, ggml_transpose(graph_, values)), weights);
  ggml_prec_set_acc(sums, GGML_PREC_F32);
  return ggml_permute(graph_, sums, 0, 2, 1, 3);
}

// In one of stock's two shapes: KV heads on dimension 2 under one mask, or on dimension 3 with a mask each.
ggml_tensor* GpuAttention::Flash(TokenRange tokens, bool is_trial) {
  const bool shares_mask = heads_.shape.stems.size() == 1;
  const auto heads = static_cast<int64_t>(heads_.heads);
  const auto stored = [&](EntryPart part) {
    ggml_tensor* rows = Stored(part);
    if (shares_mask) {
      std::swap(rows->ne[2], rows->ne[3]);
      rows->nb[3] *= heads_.heads;
    }
    return rows;
  };
  ggml_tensor* queries = Queries(tokens);
  if (shares_mask && queries->op != GGML_OP_NONE) {
    queries = ggml_reshape_3d(graph_, queries, queries->ne[0], queries->ne[1], queries->ne[2] * heads);
  } else if (shares_mask) {
    queries->ne[2] *= std::exchange(queries->ne[3], 1);
  }
  ggml_tensor* mask = is_trial ? ggml_new_tensor_4d(graph_, GGML_TYPE_F16, static_cast<int64_t>(heads_.shape.rows()),
                                                    queries->ne[1], 1, queries->ne[3])
                               : masks_.Of(readers_, heads_.shape, tokens);
  ggml_tensor* sums = ggml_flash_attn_ext(graph_, queries, stored(EntryPart::kKey), stored(EntryPart::kValue), mask,
                                          shape_.scale, 0, shape_.soft_cap);
  ggml_prec_set_acc(sums, GGML_PREC_F32);
  if (const ggml_tensor* sinks = node_.src[4]) {
    const size_t bytes = heads_.heads * shape_.group * sizeof(float);
    ggml_flash_attn_ext_add_sinks(
        sums, graph_.Aligned(graph_.Part(*sinks, {heads_.heads * shape_.group, 1, 1, 1}, {bytes, bytes, bytes},
                                         heads_.first_head * shape_.group * sizeof(float))));
  }
  return graph_.Supports(sums) ? sums : nullptr;
}

// llama.cpp's output is [channel, head, token].
void GpuAttention::WriteOutput(ggml_tensor* sums, TokenRange tokens) {
  if (IsSpread(heads_.layout, EntryPart::kValue)) sums = graph_.Spread(sums);
  const auto heads = static_cast<size_t>(sums->ne[3]);
  const size_t within = heads_.heads / heads * shape_.group;
  const size_t offset =
      (readers_[0].first_token + tokens.begin) * node_.nb[2] + heads_.first_head * shape_.group * node_.nb[1];
  graph_.AddInto(
      sums,
      graph_.Part(node_, {shape_.value_size, within, tokens.size(), heads},
                  {node_.nb[1], node_.nb[2], heads > 1 ? within * node_.nb[1] : tokens.size() * node_.nb[2]}, offset));
}

ggml_tensor* GpuAttention::Attend(bool has_output, bool has_mass) {
  const size_t total = TokensOf(readers_);
  // Flash attention keeps its weights to itself, and its mask is too coarse for ALiBi.
  const bool is_flash = !has_mass && shape_.slopes.empty() && Flash({0, total}, true) != nullptr;
  const size_t width = heads_.shape.rows() * (is_flash ? heads_.shape.stems.size() : heads_.heads * shape_.group);
  const size_t step = DivideUp(total, DivideUp(total, std::max<size_t>(kMostWeights / width, 1)));
  ggml_tensor* mass = nullptr;
  for (size_t first = 0; first < total; first += step) {
    const TokenRange tokens{first, std::min(total, first + step)};
    ggml_tensor* weights = is_flash ? nullptr : WeightsOf(tokens);
    if (has_mass) {
      ggml_tensor* more = Tallied(graph_, weights, Tally::kSum);
      graph_.Add(mass = mass == nullptr ? more : ggml_add(graph_, mass, more));
    }
    if (!has_output) continue;
    ggml_tensor* sums = is_flash ? Flash(tokens, false) : WeightedValues(weights);
    if (sums == nullptr) graph_.gpu().FailToRun();
    WriteOutput(sums, tokens);
  }
  return mass;
}

void AppendOnGpu(GpuWork& work, EntryPart part, const ggml_tensor& added, Readers readers, const HeadsOnGpu& heads) {
  GpuGraph& graph = work.graph;
  const ggml_tensor& all = part == EntryPart::kKey ? *heads.keys : *heads.values;
  const auto channels = static_cast<size_t>(all.ne[0]);
  const size_t tokens = TokensOf(readers);
  const size_t head_bytes = channels * sizeof(float);
  ggml_tensor* rows =
      graph.Part(added, {channels, tokens, heads.heads, 1}, {added.nb[1], head_bytes, tokens * added.nb[1]},
                 readers[0].first_token * added.nb[1] + heads.first_head * head_bytes);
  ggml_tensor* columns = graph.Part(all, {channels, heads.shape.columns, heads.heads, 1},
                                    {all.nb[1], heads.stride * all.nb[1], heads.heads * heads.stride * all.nb[1]},
                                    heads.shape.stem_rows * all.nb[1]);
  graph.Add(ggml_set_rows(graph, columns, IsSpread(heads.layout, part) ? graph.Spread(rows) : graph.Aligned(rows),
                          work.masks.NewColumns(readers)));
}

}  // namespace kvsift
