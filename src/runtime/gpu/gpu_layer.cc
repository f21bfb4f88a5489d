#include "runtime/gpu/gpu_layer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/gpu/gpu_weights.h"

namespace kvsift {

void GpuLayer::Reserve(size_t entries) {
  LayerStore::Reserve(entries);
  rows_.Extend(entries);
}

void GpuLayer::DropNewest(size_t entries) {
  LayerStore::DropNewest(entries);
  rows_.Truncate(size(0));
}

void GpuLayer::MovePathFirst(DraftTree tree, const DraftTree::Path& path) {
  LayerStore::MovePathFirst(tree, path);
  rows_.MovePathFirst(tree, path);
}

void GpuLayer::Blank(size_t entries, size_t room) {
  const auto rows_for = [&](size_t count, size_t more) {
    return GpuRows(rows_.block().gpu, form_.layout, std::vector(shape().kv_heads, count), pool_, false, more);
  };
  try {
    LayerStore::Blank(entries, room);
    if (rows_.Reuse(entries, room)) return;
    // The old rows make room for the new.
    rows_ = rows_for(0, 0);
    rows_ = rows_for(entries, room);
  } catch (...) {
    LayerStore::Blank(0, 0);
    rows_ = rows_for(0, 0);
    throw;
  }
}

void GpuLayer::DropOldest(size_t pages) {
  rows_.DropOldest(pages * kPageEntries);
  LayerStore::DropOldest(pages);
}

void GpuLayer::Resize(std::span<const size_t> sizes) {
  rows_ = GpuRows(rows_.block().gpu, form_.layout, sizes, pool_, form_.is_whole);
  LayerStore::Resize(sizes);
}

GpuRows GpuLayer::Select(std::span<const HeadEdit> edits) const {
  std::vector<Slots> kept(edits.size());
  for (size_t head = 0; head < kept.size(); ++head) kept[head] = edits[head].kept.value_or(SlotsIn({0, size(head)}));
  return rows_.Select(kept);
}

void GpuLayer::Keep(std::span<const HeadEdit> edits, const Rewrites& rewrites, const ParallelFor& parallel) {
  const GpuRows selected = Select(edits);
  for (size_t head = 0; head < edits.size(); ++head) {
    for (const Rewrite& rewrite : rewrites[head]) selected.Write(head, rewrite);
  }
  rows_ = selected;
  LayerStore::Keep(edits, Rewrites(edits.size()), parallel);
}

void GpuLayer::Prepend(std::span<const size_t> pages) {
  if (std::ranges::max(pages) == 0 && !rows_.is_shared()) return LayerStore::Prepend(pages);
  std::vector<Slots> kept(pages.size());
  for (size_t head = 0; head < kept.size(); ++head) {
    kept[head] = SlotsIn({0, size(head)});
    kept[head].insert(kept[head].begin(), pages[head] * kPageEntries, GpuRows::kBlank);
  }
  const GpuRows longer = rows_.Select(kept);
  LayerStore::Prepend(pages);
  rows_ = longer;
}

void GpuLayer::PrepareRenumber(int32_t end, size_t lasting) {
  LayerStore::PrepareRenumber(end, lasting);
  for (size_t head = 0; head < shape().kv_heads && rows_.is_shared(); ++head) {
    if (EntriesToMove(head, end) > 0) rows_ = Select(std::vector<HeadEdit>(shape().kv_heads));
  }
}

ggml_tensor* GpuLayer::Gather(GpuGraph& graph, EntryPart part, const EntrySet& entries, SlotRange slots) const {
  const PageLayout& layout = form_.layout;
  ggml_tensor* stored = rows_.block().store.tensor(layout.is_latent ? EntryPart::kKey : part);
  ggml_tensor* rows = ggml_get_rows(graph, stored, graph.Indices(rows_.RowsOf(entries.head, entries.Origins(slots))));
  if (!layout.is_latent || part == EntryPart::kKey) return rows;
  return ggml_cont(
      graph, graph.View(rows, {layout.value_size, slots.size(), 1, 1}, {rows->nb[1], rows->nb[2], rows->nb[3]}, 0));
}

Matrix GpuLayer::Read(EntryPart part, const EntrySet& entries, SlotRange slots) const {
  const size_t channels = part == EntryPart::kKey ? shape().key_size : shape().value_size;
  if (slots.size() == 0) return {0, channels};
  const std::scoped_lock lock(gpu().mutex());
  GpuGraph graph(gpu());
  ggml_tensor* rows = Gather(graph, part, entries, slots);
  rows = graph.Output(rows_.IsSpread(part) ? graph.Spread(rows) : rows);
  graph.Run();
  gpu().rows_copied() += slots.size();
  return {slots.size(), channels, Fetch(*rows)};
}

void GpuLayer::SumRows(EntryPart part, const EntrySet& entries, std::span<const float> factors,
                       std::span<float> sums) const {
  if (sums.empty()) return;
  const std::scoped_lock lock(gpu().mutex());
  GpuGraph graph(gpu());
  ggml_tensor* rows = Gather(graph, part, entries, {0, entries.pages.size});
  // The spreading is a rotation, so it keeps lengths and products.
  ggml_tensor* other = factors.empty() ? rows : graph.Floats({factors.size(), 1, 1, 1}, factors);
  if (other != rows && rows_.IsSpread(part)) other = graph.Spread(other);
  const ggml_tensor* output = graph.Output(ggml_sum_rows(graph, ggml_mul(graph, rows, other)));
  graph.Run();
  std::ranges::copy(Fetch(*output), sums.begin());
}

void GpuLayer::Norms(EntryPart part, const EntrySet& entries, std::span<float> norms) const {
  SumRows(part, entries, {}, norms);
  for (float& norm : norms) norm = std::sqrt(norm);
}

void GpuLayer::ProjectKeys(const EntrySet& entries, std::span<const float> direction, std::span<float> products) const {
  SumRows(EntryPart::kKey, entries, direction, products);
}

void GpuLayer::Weigh(const EntrySet& entries, const AttendJob& job, std::span<const float> factors, Tally tally,
                     std::span<float> mass) const {
  const SlotRange slots{0, entries.pages.size};
  const size_t channels = shape().key_size;
  std::vector<float> places(slots.size());
  std::iota(places.begin(), places.end(), 0.0F);
  std::vector<float> positions(slots.size());
  for (size_t slot = 0; slot < slots.size(); ++slot)
    positions[slot] = static_cast<float>(job.head.tag(slot).position - job.head.tag(slots.size() - 1).position);
  const size_t step = std::max<size_t>(kMostWeights / (slots.size() * job.group), 1);
  for (size_t first = 0; first < factors.size(); first += step) {
    const size_t tokens = std::min(step, factors.size() - first);
    const size_t own = job.own_slot(first * job.group);
    std::vector<float> given(channels * tokens * job.group);
    for (size_t row = 0; row < tokens * job.group; ++row)
      std::copy_n(job.queries.at(first + row % tokens, row / tokens), channels, &given[row * channels]);

    const std::scoped_lock lock(gpu().mutex());
    GpuGraph graph(gpu());
    ggml_tensor* queries = graph.Floats({channels, tokens, job.group, 1}, given);
    if (rows_.IsSpread(EntryPart::kKey)) queries = graph.Spread(queries);
    ggml_tensor* mask = CausalMask(graph, places, std::span(places).subspan(own, tokens));
    if (job.rules.slopes != nullptr)
      mask =
          WithBiases(graph, mask, positions, std::span(positions).subspan(own, tokens), {job.rules.slopes, job.group});
    ggml_tensor* weights =
        Weights(graph, Gather(graph, EntryPart::kKey, entries, slots), queries, mask, job.scale, job.rules);
    weights = ggml_mul(graph, weights, graph.Floats({1, tokens, 1, 1}, factors.subspan(first, tokens)));
    const ggml_tensor* tallied = graph.Output(Tallied(graph, weights, tally));
    graph.Run();
    std::ranges::transform(Fetch(*tallied), mass, mass.begin(), [&](float more, float before) {
      return tally == Tally::kSum ? before + more : std::max(before, more);
    });
  }
}

}  // namespace kvsift
