#include "runtime/gpu/gpu_rows.h"

#include <algorithm>

namespace kvsift {
namespace {

/// Rows that lie no further apart are fetched together.
constexpr int32_t kMostGap = 64;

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
                 std::shared_ptr<PagePool> pool, bool is_whole, size_t room)
    : columns_(std::ranges::min(sizes)), first_stem_(sizes[0] - columns_.size()) {
  std::vector<size_t> stems(sizes.size());
  std::ranges::transform(sizes, stems.begin(), [&](size_t size) { return size - columns_.size(); });
  RowStore store(*gpu, layout, RowPlan(std::move(stems), columns_.size() + room, is_whole), pool);
  std::vector<uint32_t> holders(store.plan().columns());
  std::fill_n(holders.begin(), columns_.size(), 1);
  block_ = std::make_shared<Block>(
      Block{std::move(gpu), std::move(pool), layout, is_whole, std::move(store), std::move(holders), columns_.size()});
}

GpuRows::GpuRows(const GpuRows& other)
    : block_(other.block_), columns_(other.columns_), first_stem_(other.first_stem_) {
  const std::scoped_lock lock(block_->gpu->mutex());
  for (size_t index = 0; index < columns_.size(); ++index) ++block_->holders[columns_[index]];
}

GpuRows& GpuRows::operator=(GpuRows other) noexcept {
  std::swap(block_, other.block_);
  std::swap(columns_, other.columns_);
  first_stem_ = other.first_stem_;
  return *this;
}

void GpuRows::Release(SlotRange indices) const {
  if (indices.size() == 0) return;
  const std::scoped_lock lock(block_->gpu->mutex());
  for (size_t index = indices.begin; index < indices.end; ++index) {
    const size_t column = columns_[index];
    if (--block_->holders[column] > 0) continue;
    --block_->held;
    block_->search_from = std::min(block_->search_from, column);
  }
}

void GpuRows::Truncate(size_t size) {
  Release({size - first_stem_, columns_.size()});
  columns_.Truncate(size - first_stem_);
}

void GpuRows::DropOldest(size_t entries) {
  if (entries == 0) return;
  Columns rest = columns_;
  rest.DropFirst(entries);
  Release({0, entries});
  columns_ = std::move(rest);
}

void GpuRows::MovePathFirst(DraftTree tree, const DraftTree::Path& path) {
  const size_t root = columns_.size() - tree.size();
  std::array<uint32_t, kMostTreeTokens> newest{};
  for (size_t node = 0; node < tree.size(); ++node) newest.at(node) = columns_[root + node];
  // A node comes after its parent, so none is moved before its turn.
  for (size_t depth = 0; depth < path.size; ++depth) std::swap(newest.at(depth), newest.at(path.nodes.at(depth)));
  columns_.Truncate(root);
  for (size_t node = 0; node < tree.size(); ++node) columns_.Add(newest.at(node));
}

bool GpuRows::Reuse(size_t entries, size_t room) {
  const std::scoped_lock lock(block_->gpu->mutex());
  Block& block = *block_;
  const RowPlan& plan = block.store.plan();
  if (is_shared() || std::ranges::max(plan.stems()) > 0 || plan.columns() < entries + room ||
      plan.columns() > Device::EvenRows(entries + room, false))
    return false;
  std::fill(std::fill_n(block.holders.begin(), entries, 1), block.holders.end(), 0);
  block.held = block.search_from = entries;
  columns_ = Columns(entries);
  return true;
}

LayerStore::Growth GpuRows::GrowthFor(size_t entries) const {
  const std::scoped_lock lock(block_->gpu->mutex());
  const Block& block = *block_;
  if (block.held + entries <= block.holders.size()) return {};
  const RowPlan larger(block.store.plan().stems(), block.held + entries, block.is_whole);
  const size_t bytes = larger.rows() * EntryRowBytes(block.layout) + Device::kPaddingBytes;
  return {bytes - block.store.bytes(), block.store.bytes()};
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

void GpuRows::Grow(size_t columns) {
  Block& block = *block_;
  std::unique_lock lock(block.gpu->mutex());
  RowPlan plan(block.store.plan().stems(), columns, block.is_whole);
  lock.unlock();
  RowStore larger(*block.gpu, block.layout, std::move(plan), block.pool);
  lock.lock();
  const RowPlan& from = block.store.plan();
  const RowPlan& to = larger.plan();
  // A fork on another thread may have grown it meanwhile.
  if (to.columns() <= from.columns()) return;
  block.holders.reserve(to.columns());
  CopyToLarger(*block.gpu, block.store, larger);
  block.holders.resize(to.columns());
  std::swap(block.store, larger);
}

void GpuRows::Extend(size_t entries) {
  columns_.Reserve(entries);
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
    columns_.Add(block.search_from);
    --entries;
  }
}

GpuRows GpuRows::Select(std::span<const Slots> kept) const {
  std::vector<size_t> sizes(kept.size());
  std::ranges::transform(kept, sizes.begin(), &Slots::size);
  GpuRows selected(block_->gpu, block_->layout, sizes, block_->pool, block_->is_whole);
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
  GpuGraph graph(gpu);
  ggml_tensor* given = graph.Floats({rows.columns(), rows.rows(), 1, 1}, rows.Packed());
  graph.Add(ggml_set_rows(graph, block_->store.tensor(part), IsSpread(part) ? graph.Spread(given) : given,
                          graph.Indices(RowsOf(head, slots))));
  graph.Run();
  gpu.rows_copied() += slots.size();
}

void GpuRows::Export(size_t head, SlotRange slots, const PagedHead& to) const {
  const PageLayout& layout = block_->layout;
  const std::scoped_lock lock(block_->gpu->mutex());
  const std::vector<int32_t> rows = RowsOf(head, SlotsIn(slots));
  std::vector<std::byte> bytes;
  for (size_t first = 0, end = 1; first < rows.size(); first = end++) {
    while (end < rows.size() && rows[end] > rows[end - 1] && rows[end] - rows[end - 1] <= kMostGap) ++end;
    const size_t count = rows[end - 1] + 1 - rows[first];
    bytes.resize(count * EntryRowBytes(layout));
    const EntryRows fetched{bytes.data(), bytes.data() + count * KeyRowBytes(layout)};
    for (std::byte* next = bytes.data(); const ggml_tensor* all : block_->store.tensors())
      ggml_backend_tensor_get(all, std::exchange(next, fetched.values), rows[first] * all->nb[1], count * all->nb[1]);
    for (size_t run = first, stop = first + 1; run < end; run = stop++) {
      while (stop < end && rows[stop] == rows[stop - 1] + 1) ++stop;
      FromGpuRows(fetched.From(layout, rows[run] - rows[first]), stop - run, to, run);
    }
  }
  block_->gpu->rows_copied() += block_->store.tensors().size() * slots.size();
}

void GpuRows::Import(size_t head, size_t slot, const PagedHead& from) const {
  if (from.size == 0) return;
  const PageLayout& layout = block_->layout;
  std::vector<std::byte> bytes(from.size * EntryRowBytes(layout));
  const EntryRows rows{bytes.data(), bytes.data() + from.size * KeyRowBytes(layout)};
  ToGpuRows(from, 0, from.size, rows);
  const std::scoped_lock lock(block_->gpu->mutex());
  for (const std::byte* next = rows.keys; ggml_tensor* all : block_->store.tensors())
    ggml_backend_tensor_set(all, std::exchange(next, rows.values), Row(head, slot) * all->nb[1],
                            from.size * all->nb[1]);
  block_->gpu->rows_copied() += block_->store.tensors().size() * from.size;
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
    GpuGraph graph(*block_->gpu);
    ggml_tensor* keys = block_->store.tensor(EntryPart::kKey);
    ggml_tensor* places = graph.Indices(std::span(rows).subspan(first, count));
    ggml_tensor* turned =
        Turned(graph, rope, ggml_get_rows(graph, keys, places), std::span(steps).subspan(first, count));
    graph.Add(ggml_set_rows(graph, keys, turned, places));
    graph.Run();
  }
}

}  // namespace kvsift
