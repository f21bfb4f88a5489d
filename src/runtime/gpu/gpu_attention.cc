#include "runtime/gpu/gpu_attention.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "runtime/gpu/gpu_layer.h"
#include "runtime/gpu/gpu_weights.h"

namespace kvsift {
namespace {

constexpr size_t kTensorsPerCall = 88;

/// Neighbouring heads, and the rows that attention reads of each.
struct Call {
  size_t first_head;
  size_t heads;
  size_t first_row;
  size_t stride;
  size_t rows;
  ggml_tensor* mass = nullptr;
};

/// One sequence's attention in one layer.
class Attender {
 public:
  Attender(const GpuAttention& work, PagedAttention& pass, size_t index, const BatchItem& item, size_t first_token,
           const LayerStore& store)
      : work_(work),
        pass_(pass),
        index_(index),
        item_(item),
        first_token_(first_token),
        tags_(store),
        shape_(tags_.shape()),
        layer_(static_cast<const GpuLayer&>(tags_).rows()),
        lock_(layer_.block().gpu->mutex()),
        store_(layer_.block().store) {}

  void Run() const {
    std::vector<Call> calls = Calls();
    size_t widest = 1;
    for (const Call& call : calls)
      widest = std::max(widest, call.rows * (NeedsWeights() ? call.heads * shape_.group : MaskHeads(call)));
    const size_t step = std::max<size_t>(kMostWeights / widest, 1);
    for (size_t first = 0; first < item_.tokens; first += step) {
      GpuGraph graph(*layer_.block().gpu, (calls.size() + 1) * kTensorsPerCall);
      if (first == 0 && !work_.borrows) Append(graph);
      for (Call& call : calls) Attend(graph, {first, std::min(item_.tokens, first + step)}, call);
      graph.Run();
      for (const Call& call : calls) {
        if (call.mass != nullptr) ReportMass(call);
      }
    }
  }

 private:
  bool RecordsMass() const {
    return pass_.RecordsMass(index_, work_.layer) && &tags_ == &item_.cache->layer(work_.layer);
  }
  /// Flash attention keeps its weights to itself, and its mask is too coarse for ALiBi.
  bool NeedsWeights() const { return RecordsMass() || !shape_.slopes.empty(); }
  size_t SizeOf(size_t head) const { return tags_.size(head); }
  size_t RowIn(const Call& call, size_t member, size_t slot) const {
    return layer_.Row(call.first_head + member, slot) - call.first_row - member * call.stride;
  }

  /// One mask serves heads whose stems are equally long.
  size_t MaskHeads(const Call& call) const {
    const auto stems = std::span(store_.plan().stems()).subspan(call.first_head, call.heads);
    return std::ranges::count(stems, stems[0]) == std::ssize(stems) ? 1 : call.heads;
  }

  std::vector<Call> Calls() const {
    const RowPlan& plan = store_.plan();
    const size_t columns = RoundUp(std::ranges::max(layer_.columns()) + 1, plan.granule());
    // ggml takes one list of sinks for all of a call's KV heads, and each head has positions of its own.
    const bool are_apart = !shape_.sinks.empty() || !shape_.slopes.empty();
    std::vector<Call> calls;
    for (const RowPlan::Band& band : plan.bands()) {
      const size_t stride = band.stem + plan.columns();
      const size_t heads = are_apart ? 1 : band.heads;
      for (size_t i = 0; i < band.heads; i += heads)
        calls.push_back({band.first_head + i, heads, band.first_row + i * stride, stride, band.stem + columns});
    }
    return calls;
  }

  void Append(GpuGraph& graph) const {
    std::vector<int32_t> rows;
    for (size_t token = 0; token < item_.tokens; ++token) {
      for (size_t head = 0; head < shape_.kv_heads; ++head)
        rows.push_back(layer_.Row(head, SizeOf(head) - item_.tokens + token));
    }
    ggml_tensor* places = graph.Indices(rows);
    const auto append = [&](EntryPart part, const ggml_tensor& scratch) {
      ggml_tensor* stored = store_.tensor(part);
      ggml_tensor* added = ggml_view_2d(graph, graph.Borrow(scratch), stored->ne[0], std::ssize(rows),
                                        stored->ne[0] * sizeof(float), first_token_ * scratch.nb[1]);
      // A backend may want a view to start at a rounder address.
      if (first_token_ > 0) added = ggml_cont(graph, added);
      graph.Add(ggml_set_rows(graph, stored, layer_.IsSpread(part) ? graph.Spread(added) : added, places));
    };
    append(EntryPart::kKey, work_.new_keys);
    if (!shape_.is_latent) append(EntryPart::kValue, work_.new_values);
  }

  ggml_tensor* Mask(GpuGraph& graph, TokenRange tokens, const Call& call) const {
    std::vector<float> places(call.rows * MaskHeads(call), kNever);
    for (size_t member = 0; member < places.size() / call.rows; ++member) {
      const size_t head = call.first_head + member;
      const size_t size = SizeOf(head);
      for (size_t slot = 0; slot < size; ++slot)
        places[member * call.rows + RowIn(call, member, slot)] = -static_cast<float>(size - slot);
    }
    std::vector<float> own(tokens.size());
    std::iota(own.begin(), own.end(), -static_cast<float>(item_.tokens - tokens.begin));
    const PagedHead head = tags_.Pages(call.first_head);
    std::vector<float> firsts;
    for (size_t token = tokens.begin; shape_.window > 0 && token < tokens.end; ++token) {
      const size_t reach = shape_.RulesFrom(0).Reach(head.tag(head.size - item_.tokens + token).position);
      firsts.push_back(own[token - tokens.begin] + 1 - static_cast<float>(reach));
    }
    const size_t lead = pass_.SeesAhead(index_, shape_) ? item_.tokens : 0;
    ggml_tensor* mask = CausalMask(graph, call.rows, places, own, firsts, lead);
    return shape_.slopes.empty() ? mask : Biased(graph, mask, tokens, call);
  }

  ggml_tensor* Biased(GpuGraph& graph, ggml_tensor* mask, TokenRange tokens, const Call& call) const {
    const PagedHead head = tags_.Pages(call.first_head);
    const auto position = [&](size_t slot) {
      return static_cast<float>(head.tag(slot).position - head.tag(head.size - 1).position);
    };
    std::vector<float> of_rows(call.rows);
    for (size_t slot = 0; slot < head.size; ++slot) of_rows[RowIn(call, 0, slot)] = position(slot);
    std::vector<float> own;
    for (size_t token = tokens.begin; token < tokens.end; ++token)
      own.push_back(position(head.size - item_.tokens + token));
    return WithBiases(graph, mask, of_rows, own,
                      std::span(shape_.slopes).subspan(call.first_head * shape_.group, shape_.group));
  }

  ggml_tensor* Stored(GpuGraph& graph, EntryPart part, const Call& call) const {
    ggml_tensor* all = store_.tensor(shape_.is_latent ? EntryPart::kKey : part);
    const size_t head_bytes = call.stride * all->nb[1];
    return graph.View(all, {part == EntryPart::kKey ? shape_.key_size : shape_.value_size, call.rows, 1, call.heads},
                      {all->nb[1], head_bytes, head_bytes}, call.first_row * all->nb[1]);
  }

  /// This and the next give [channel, query head, token, KV head].
  ggml_tensor* AttendByWeights(GpuGraph& graph, ggml_tensor* queries, ggml_tensor* mask, Call& call) const {
    ggml_tensor* weights = Weights(graph, Stored(graph, EntryPart::kKey, call), queries, mask, shape_.scale,
                                   shape_.RulesFrom(call.first_head * shape_.group));
    if (RecordsMass()) call.mass = graph.Output(Tallied(graph, weights, Tally::kSum));
    ggml_tensor* values = Stored(graph, EntryPart::kValue, call);
    if (ggml_is_quantized(values->type)) values = ggml_cast(graph, values, GGML_TYPE_F32);
    ggml_tensor* sums = ggml_mul_mat(graph, ggml_cont(graph, ggml_transpose(graph, values)), weights);
    ggml_prec_set_acc(sums, GGML_PREC_F32);
    return ggml_permute(graph, sums, 0, 2, 1, 3);
  }

  /// In one of stock's two shapes: KV heads on dimension 2 under one mask, or on dimension 3 with a mask each.
  ggml_tensor* AttendByFlash(GpuGraph& graph, ggml_tensor* queries, ggml_tensor* mask, const Call& call) const {
    const bool shares_mask = mask->ne[3] == 1;
    const auto stored = [&](EntryPart part) {
      ggml_tensor* rows = Stored(graph, part, call);
      return shares_mask ? ggml_permute(graph, rows, 0, 1, 3, 2) : rows;
    };
    const auto [channels, tokens, group, heads] = queries->ne;
    if (shares_mask) queries = ggml_reshape_3d(graph, queries, channels, tokens, group * heads);
    ggml_tensor* sums = ggml_flash_attn_ext(graph, queries, stored(EntryPart::kKey), stored(EntryPart::kValue),
                                            ggml_cast(graph, mask, GGML_TYPE_F16), shape_.scale, 0, shape_.soft_cap);
    ggml_prec_set_acc(sums, GGML_PREC_F32);
    if (!shape_.sinks.empty()) {
      const auto sinks = std::span(shape_.sinks).subspan(call.first_head * shape_.group, shape_.group);
      ggml_flash_attn_ext_add_sinks(sums, graph.Floats({shape_.group, 1, 1, 1}, sinks));
    }
    if (!graph.Supports(sums)) return nullptr;
    if (!shares_mask) return sums;
    return ggml_permute(graph, ggml_reshape_4d(graph, sums, sums->ne[0], group, heads, tokens), 0, 1, 3, 2);
  }

  void Attend(GpuGraph& graph, TokenRange tokens, Call& call) const {
    // llama.cpp's queries are [channel, token, head], and its output is [channel, head, token].
    const ggml_tensor& given = *work_.node.src[0];
    const ggml_tensor& output = work_.node;
    const size_t group = shape_.group;
    const size_t token = first_token_ + tokens.begin;
    const size_t head = call.first_head * group;
    ggml_tensor* queries =
        graph.View(graph.Borrow(given), {shape_.key_size, tokens.size(), group, call.heads},
                   {given.nb[1], given.nb[2], group * given.nb[2]}, token * given.nb[1] + head * given.nb[2]);
    queries = layer_.IsSpread(EntryPart::kKey) ? graph.Spread(queries) : ggml_cont(graph, queries);
    ggml_tensor* mask = Mask(graph, tokens, call);
    ggml_tensor* sums = NeedsWeights() ? nullptr : AttendByFlash(graph, queries, mask, call);
    if (sums == nullptr) sums = AttendByWeights(graph, queries, mask, call);
    if (layer_.IsSpread(EntryPart::kValue)) sums = graph.Spread(sums);
    graph.Add(ggml_cpy(
        graph, sums,
        graph.View(graph.Borrow(output), {shape_.value_size, group, tokens.size(), call.heads},
                   {output.nb[1], output.nb[2], group * output.nb[1]}, token * output.nb[2] + head * output.nb[1])));
  }

  void ReportMass(const Call& call) const {
    const std::vector<float> by_row = Fetch(*call.mass);
    for (size_t member = 0; member < call.heads; ++member) {
      std::vector<float> mass(SizeOf(call.first_head + member));
      for (size_t slot = 0; slot < mass.size(); ++slot)
        mass[slot] = by_row[member * call.rows + RowIn(call, member, slot)];
      pass_.AddMass(index_, item_.cache->shape().Id(work_.layer, call.first_head + member), mass);
    }
  }

  const GpuAttention& work_;
  PagedAttention& pass_;
  size_t index_;
  const BatchItem& item_;
  size_t first_token_;
  const LayerStore& tags_;
  const LayerShape& shape_;
  const GpuRows& layer_;
  std::scoped_lock<std::mutex> lock_;
  const RowStore& store_;
};

}  // namespace

void AttendOnGpu(const GpuAttention& work, std::span<const BatchItem> items, PagedAttention& pass) {
  size_t first_token = 0;
  for (size_t index = 0; index < items.size(); first_token += items[index++].tokens) {
    // The last one's output stands.
    std::array stores = items[index].cache->StoresOf(work.layer);
    if (!pass.HasOutput(index, work.layer)) std::ranges::reverse(stores);
    for (const LayerStore* store : stores | std::views::reverse) {
      if (store != nullptr) Attender(work, pass, index, items[index], first_token, *store).Run();
    }
  }
}

void WipeNewest(LayerStore& layer, size_t tokens) {
  for (size_t head = 0; head < layer.shape().kv_heads; ++head) {
    const Slots slots = SlotsIn({layer.size(head) - tokens, layer.size(head)});
    layer.Write(head, {EntryPart::kKey, slots, {tokens, layer.shape().key_size}});
    layer.Write(head, {EntryPart::kValue, slots, {tokens, layer.shape().value_size}});
  }
}

}  // namespace kvsift
