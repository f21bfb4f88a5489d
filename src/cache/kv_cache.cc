#include "cache/kv_cache.h"

#include <algorithm>
#include <utility>

#include "kernels/entries.h"

namespace kvsift {
namespace {

/// Entries before this slot stay where they are, so their pages stay shared.
size_t FirstMoved(const std::vector<uint32_t>& kept) {
  size_t slot = 0;
  while (slot < kept.size() && kept[slot] == slot) ++slot;
  return slot;
}

}  // namespace

KvCache::KvCache(CacheShape shape, std::shared_ptr<PagePool> pool) : shape_(std::move(shape)), pool_(std::move(pool)) {
  for (size_t layer = 0; layer < shape_.layers.size(); ++layer) {
    first_head_.push_back(ids_.size());
    queries_.emplace_back(pool_, shape_.query_bytes(layer));
    for (size_t head = 0; head < shape_.layers[layer].kv_heads; ++head) {
      ids_.push_back({layer, head, ids_.size()});
      heads_.push_back({PageList(pool_, shape_.layout(layer).bytes())});
    }
  }
}

size_t KvCache::entries() const {
  size_t count = 0;
  for (const Head& head : heads_) count += head.size;
  return count;
}

size_t KvCache::bytes() const {
  size_t total = 0;
  for (const Head& head : heads_) total += head.pages.bytes();
  for (const PageList& ring : queries_) total += ring.bytes();
  return total;
}

void KvCache::Extend(size_t tokens, int32_t first_position, bool record_queries) {
  const bool records = record_queries && shape_.query_window > 0;
  if (!records) ForgetQueries();
  try {
    for (Head& head : heads_) {
      head.pages.PrepareWrite(head.size / kPageEntries, DivideUp(head.size + tokens, kPageEntries));
    }
    for (PageList& ring : queries_) ring.PrepareWrite(0, records ? 1 : 0);
  } catch (...) {
    Retract(0);
    throw;
  }
  for (const HeadId id : ids_) {
    const PagedHead head = Pages(id);
    for (size_t i = 0; i < tokens; ++i) {
      head.tag(head.size + i) = {static_cast<uint32_t>(tokens_seen_ + i), first_position + static_cast<int32_t>(i)};
    }
    heads_[id.index].size += tokens;
  }
  tokens_seen_ += tokens;
  if (records) recorded_queries_ = std::min(recorded_queries_ + tokens, shape_.query_window);
}

void KvCache::Retract(size_t tokens) {
  for (Head& head : heads_) {
    head.size -= tokens;
    head.FreeSparePages();
  }
  tokens_seen_ -= tokens;
  recorded_queries_ = Excess(recorded_queries_, tokens);
  if (recorded_queries_ == 0) ForgetQueries();
}

void KvCache::Apply(const std::vector<HeadEdit>& edits, const ParallelFor& parallel) {
  for (size_t i = 0; i < heads_.size(); ++i) {
    const auto& kept = edits[i].kept;
    if (!kept) continue;
    if (const size_t first = FirstMoved(*kept); first < kept->size()) {
      heads_[i].pages.PrepareWrite(first / kPageEntries, DivideUp(kept->size(), kPageEntries));
    }
  }
  parallel(heads_.size(), [&](size_t i) {
    const auto& kept = edits[i].kept;
    if (!kept) return;
    CompactEntries(Pages(ids_[i]), *kept, FirstMoved(*kept));
    heads_[i].size = kept->size();
  });
  for (Head& head : heads_) head.FreeSparePages();
}

std::byte* KvCache::QueryRow(size_t layer, size_t source, size_t query_head) const {
  const LayerShape& shape = shape_.layers[layer];
  const size_t row = source % shape_.query_window * shape.query_heads() + query_head;
  return queries_[layer].data()[0] + row * shape.key_size * ElementBytes(shape_.key_type);
}

void KvCache::ForgetQueries() {
  for (PageList& ring : queries_) ring.Truncate(0);
  recorded_queries_ = 0;
}

}  // namespace kvsift
