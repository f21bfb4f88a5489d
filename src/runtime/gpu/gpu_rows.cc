#include "runtime/gpu/gpu_rows.h"

#include <algorithm>
#include <numeric>

namespace kvsift {
namespace {

constexpr size_t kFewTensors = 16;

/// Turns rows of keys by `moves`. With a base of 1, ggml's RoPE turns each pair by the position over its factor.
ggml_tensor* Turned(GpuGraph& graph, const Rope& rope, ggml_tensor* keys, std::span<const int32_t> moves) {
  std::vector<float> periods(rope.frequencies.size());
  std::ranges::transform(rope.frequencies, periods.begin(),
                         [](double frequency) { return static_cast<float>(1 / std::max(frequency, 1e-30)); });
  const auto channels = static_cast<size_t>(keys->ne[0]);
  const auto part = [&](size_t begin, size_t end) {
    const size_t stride = keys->nb[1];
    return ggml_cont(graph, graph.View(keys, {end - begin, 1, moves.size(), 1}, {stride, stride, ggml_nbytes(keys)},
                                       begin * sizeof(float)));
  };
  ggml_tensor* turned =
      ggml_rope_ext(graph, part(rope.offset, channels), graph.Indices(moves),
                    graph.Floats({periods.size(), 1, 1, 1}, periods), static_cast<int>(2 * periods.size()),
                    rope.pairs_are_halves ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL, 1, 1, 1, 0, 1, 32, 1);
  if (rope.offset > 0) turned = ggml_concat(graph, part(0, rope.offset), turned, 0);
  return ggml_reshape(graph, turned, keys);
}

}  // namespace

GpuRows::GpuRows(std::shared_ptr<Gpu> gpu, const PageLayout& layout, std::span<const size_t> sizes,
                 std::shared_ptr<PagePool> pool)
    : columns_(std::ranges::min(sizes)), first_stem_(sizes[0] - columns_.size()) {
  std::iota(columns_.begin(), columns_.end(), 0);
  std::vector<size_t> stems(sizes.size());
  std::ranges::transform(sizes, stems.begin(), [&](size_t size) { return size - columns_.size(); });
  RowStore store(*gpu, layout, RowPlan(std::move(stems), columns_.size()), pool);
  std::vector<uint32_t> holders(store.plan().columns());
  std::fill_n(holders.begin(), columns_.size(), 1);
  block_ = std::make_shared<Block>(
      Block{std::move(gpu), std::move(pool), layout, std::move(store), std::move(holders), columns_.size()});
}

GpuRows::GpuRows(const GpuRows& other)
    : block_(other.block_), columns_(other.columns_), first_stem_(other.first_stem_) {
  const std::scoped_lock lock(block_->gpu->mutex());
  for (const uint32_t column : columns_) ++block_->holders[column];
}

GpuRows& GpuRows::operator=(GpuRows other) noexcept {
  std::swap(block_, other.block_);
  std::swap(columns_, other.columns_);
  first_stem_ = other.first_stem_;
  return *this;
}

void GpuRows::Release(size_t begin, size_t end) {
  const std::scoped_lock lock(block_->gpu->mutex());
  for (const size_t column : std::span(columns_).subspan(begin, end - begin)) {
    if (--block_->holders[column] > 0) continue;
    --block_->held;
    block_->search_from = std::min(block_->search_from, column);
  }
  columns_.erase(columns_.begin() + static_cast<ptrdiff_t>(begin), columns_.begin() + static_cast<ptrdiff_t>(end));
}

size_t GpuRows::bytes() const {
  const std::scoped_lock lock(block_->gpu->mutex());
  return block_->store.bytes();
}

int32_t GpuRows::Row(size_t head, size_t slot) const {
  const RowPlan& plan = block_->store.plan();
  const size_t stem = plan.stems()[head];
  return slot < stem ? plan.StemRow(head, slot) : plan.ColumnRow(head, columns_[slot - stem]);
}

std::vector<int32_t> GpuRows::RowsOf(size_t head, std::span<const uint32_t> slots) const {
  std::vector<int32_t> rows(slots.size());
  std::ranges::transform(slots, rows.begin(), [&](size_t slot) { return Row(head, slot); });
  return rows;
}

bool GpuRows::IsSpread(EntryPart part) const {
  const PageLayout& layout = block_->layout;
  return !layout.is_latent && IsQuantized(part == EntryPart::kKey ? layout.key_type : layout.value_type);
}

void GpuRows::Grow(size_t columns) {
  Block& block = *block_;
  std::unique_lock lock(block.gpu->mutex());
  RowPlan plan(block.store.plan().stems(), columns);
  lock.unlock();
  RowStore larger(*block.gpu, block.layout, std::move(plan), block.pool);
  lock.lock();
  const RowPlan& from = block.store.plan();
  const RowPlan& to = larger.plan();
  // A fork on another thread may have grown it meanwhile.
  if (to.columns() <= from.columns()) return;
  std::vector<int32_t> from_rows;
  std::vector<int32_t> to_rows;
  for (size_t head = 0; head < from.stems().size(); ++head) {
    for (size_t row = 0; row < from.stems()[head] + from.columns(); ++row) {
      from_rows.push_back(from.StemRow(head, row));
      to_rows.push_back(to.StemRow(head, row));
    }
  }
  block.holders.reserve(to.columns());
  Transfer(*block.gpu, block.store, from_rows, larger, to_rows);
  block.holders.resize(to.columns());
  std::swap(block.store, larger);
}

void GpuRows::Extend(size_t entries) {
  if (columns_.size() + entries > columns_.capacity()) columns_.reserve(2 * (columns_.size() + entries));
  Block& block = *block_;
  std::unique_lock lock(block.gpu->mutex());
  while (block.held + entries > block.holders.size()) {
    const size_t needed = block.held + entries;
    lock.unlock();
    Grow(needed);
    lock.lock();
  }
  for (block.held += entries; entries > 0; ++block.search_from) {
    if (block.holders[block.search_from] > 0) continue;
    block.holders[block.search_from] = 1;
    columns_.push_back(block.search_from);
    --entries;
  }
}

GpuRows GpuRows::Select(std::span<const Slots> kept) const {
  std::vector<size_t> sizes(kept.size());
  std::ranges::transform(kept, sizes.begin(), &Slots::size);
  GpuRows selected(block_->gpu, block_->layout, sizes, block_->pool);
  const std::scoped_lock lock(block_->gpu->mutex());
  std::vector<int32_t> from_rows;
  std::vector<int32_t> to_rows;
  for (size_t head = 0; head < kept.size(); ++head) {
    for (size_t slot = 0; slot < sizes[head]; ++slot) {
      if (kept[head][slot] == kBlank) continue;
      from_rows.push_back(Row(head, kept[head][slot]));
      to_rows.push_back(selected.Row(head, slot));
    }
  }
  Transfer(*block_->gpu, block_->store, from_rows, selected.block_->store, to_rows);
  return selected;
}

void GpuRows::Write(size_t head, const Rewrite& rewrite) const {
  const auto& [part, slots, rows] = rewrite;
  if (slots.empty() || block_->store.tensor(part) == nullptr) return;
  Gpu& gpu = *block_->gpu;
  const std::scoped_lock lock(gpu.mutex());
  GpuGraph graph(gpu, kFewTensors);
  ggml_tensor* given = graph.Floats({rows.columns(), rows.rows(), 1, 1}, rows.Packed());
  graph.Add(ggml_set_rows(graph, block_->store.tensor(part), IsSpread(part) ? graph.Spread(given) : given,
                          graph.Indices(RowsOf(head, slots))));
  graph.Run();
  gpu.rows_copied() += slots.size();
}

void GpuRows::Rotate(const Rope& rope, std::span<const std::vector<int32_t>> moves) const {
  const std::scoped_lock lock(block_->gpu->mutex());
  std::vector<int32_t> rows;
  std::vector<int32_t> steps;
  for (size_t head = 0; head < moves.size() && !rope.frequencies.empty(); ++head) {
    for (size_t slot = 0; slot < moves[head].size(); ++slot) rows.push_back(Row(head, slot));
    steps.insert(steps.end(), moves[head].begin(), moves[head].end());
  }
  for (size_t first = 0; first < rows.size(); first += kTransferRows) {
    const size_t count = std::min(kTransferRows, rows.size() - first);
    GpuGraph graph(*block_->gpu, kFewTensors);
    ggml_tensor* keys = block_->store.tensor(EntryPart::kKey);
    ggml_tensor* places = graph.Indices(std::span(rows).subspan(first, count));
    ggml_tensor* turned =
        Turned(graph, rope, ggml_get_rows(graph, keys, places), std::span(steps).subspan(first, count));
    graph.Add(ggml_set_rows(graph, keys, turned, places));
    graph.Run();
  }
}

}  // namespace kvsift
