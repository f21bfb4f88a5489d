#include "cache/kv_cache.h"

#include <algorithm>
#include <utility>

namespace kvsift {

void KvCache::Head::FreeSparePages() {
  pages.Truncate(DivideUp(size, kPageEntries));
  notes.Truncate(DivideUp(size, kNotesPerPage));
}

KvCache::KvCache(CacheShape shape, std::shared_ptr<PagePool> pool) : shape_(std::move(shape)), pool_(std::move(pool)) {
  for (size_t layer = 0; layer < shape_.layers.size(); ++layer) {
    first_head_.push_back(ids_.size());
    for (size_t head = 0; head < shape_.layers[layer].kv_heads; ++head) {
      ids_.push_back({layer, head, ids_.size()});
      const PageList pages(pool_, shape_.layout(layer).bytes());
      heads_.push_back({pages, PageList(pool_, kNotesPerPage * sizeof(EntryNotes)), pages});
    }
  }
  ResizeQueryWindow(shape_.query_window);
}

size_t KvCache::entries() const {
  size_t count = 0;
  for (const Head& head : heads_) count += head.size;
  return count;
}

size_t KvCache::longest_head() const { return std::ranges::max_element(heads_, {}, &Head::size)->size; }

size_t KvCache::bytes() const {
  size_t total = 0;
  for (const Head& head : heads_) total += head.pages.bytes() + head.notes.bytes() + head.original.bytes();
  for (const PageList& ring : queries_) total += ring.bytes();
  return total;
}

void KvCache::PrepareNotes(Head& head, size_t begin, size_t end) const {
  if (shape_.has_notes && begin < end) head.notes.PrepareWrite(begin / kNotesPerPage, DivideUp(end, kNotesPerPage));
}

void KvCache::Extend(size_t tokens, int32_t first_position, Recording recording) {
  records_mass_ = recording.mass;
  const bool records = recording.queries && shape_.query_window > 0;
  if (!records) ForgetQueries();
  try {
    for (Head& head : heads_) {
      head.pages.PrepareWrite(head.size / kPageEntries, DivideUp(head.size + tokens, kPageEntries));
      PrepareNotes(head, recording.mass ? 0 : head.size, head.size + tokens);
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
      if (shape_.has_notes) Notes(id, head.size + i) = {};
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

void KvCache::MarkPromptEnd() {
  for (Head& head : heads_) head.prompt_entries = head.size;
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

void KvCache::ResizeQueryWindow(size_t tokens) {
  std::vector<PageList> rings;
  shape_.query_window = tokens;
  rings.reserve(shape_.layers.size());
  for (size_t layer = 0; layer < shape_.layers.size(); ++layer) rings.emplace_back(pool_, shape_.query_bytes(layer));
  queries_ = std::move(rings);
  recorded_queries_ = 0;
}

}  // namespace kvsift
