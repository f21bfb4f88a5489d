#include "cache/full/full_cache.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>

namespace kvsift {

FullCache::FullCache(std::shared_ptr<const IndexedShape> shape, std::shared_ptr<Ledger> ledger)
    : shape_(std::move(shape)), ledger_(std::move(ledger)) {
  Adopt({});
}

void FullCache::Adopt(std::vector<Extent> extents) {
  const bool is_on_host = !extents.empty() || shape_->is_on_host();
  tail_ = MakeTail(*shape_, is_on_host, ledger_);
  is_on_host_ = is_on_host;
  extents_ = std::move(extents);
  tail_start_ = sealed();
}

void FullCache::DropTail() {
  tail_ = MakeTail(*shape_, true, ledger_);
  is_on_host_ = true;
  tail_start_ = sealed();
}

size_t FullCache::streamed() const {
  size_t entries = 0;
  for (const Extent& extent : extents_) {
    const size_t resident_end = extent.segment->first() + extent.resident_pages() * kPageEntries;
    entries += SaturatingSub(std::min(extent.end(), tail_start_), resident_end);
  }
  return entries;
}

size_t FullCache::disk_bytes() const {
  size_t pages = 0;
  for (const Extent& extent : extents_) pages += extent.segment->is_on_disk() ? extent.segment->pages() : 0;
  return pages * shape_->page_row_bytes();
}

Slots FullCache::ResidentTokens() const {
  Slots tokens;
  for (const Extent& extent : extents_) {
    const size_t first = extent.segment->first();
    const size_t end = std::min({extent.end(), tail_start_, first + extent.resident_pages() * kPageEntries});
    std::ranges::copy(SlotsIn({std::min(first, end), end}), std::back_inserter(tokens));
  }
  std::ranges::copy(SlotsIn({tail_start_, size()}), std::back_inserter(tokens));
  return tokens;
}

void FullCache::ForEachPage(HeadId id, TokenRange tokens, const Segment::Visitor& visit) const {
  for (const Extent& extent : extents_) {
    const size_t first = extent.segment->first();
    const SlotRange pages{
        SaturatingSub(tokens.begin, first) / kPageEntries,
        DivideUp(SaturatingSub(std::min({extent.end(), tail_start_, tokens.end}), first), kPageEntries)};
    if (pages.begin < pages.end) extent.segment->ForEachPage(id, pages, visit);
  }
  const size_t end = SaturatingSub(tokens.end, tail_start_);
  for (size_t first = RoundDown(SaturatingSub(tokens.begin, tail_start_), kPageEntries); first < end;
       first += kSpanTokens) {
    const SlotRange slots{first, std::min(end, first + kSpanTokens)};
    const PageList pages = tail(id.layer).Share(id.head, slots);
    std::for_each_n(pages.data(), DivideUp(slots.size(), kPageEntries), visit);
  }
}

void FullCache::Reserve(size_t entries) {
  if (tail_start_ % kPageEntries > 0) Reopen();
  for (const LayerPtr& layer : tail_) layer->Reserve(entries);
}

void FullCache::Append(EntryTag tag) {
  for (const LayerPtr& layer : tail_) layer->Append(tag);
}

void FullCache::Truncate(size_t tokens) {
  const size_t dropped = std::min(tail_size(), SaturatingSub(size(), tokens));
  for (const LayerPtr& layer : tail_) layer->DropNewest(dropped);
  tail_start_ = std::min(tail_start_, tokens);
  TruncateExtents(extents_, tokens);
}

Segment::Pages FullCache::PagesOf(TokenRange run, const std::shared_ptr<PagePool>& pool) const {
  Segment::Pages pages;
  for (const HeadId id : shape_->ids)
    pages.push_back(tail(id.layer).Share(id.head, {run.begin - tail_start_, run.end - tail_start_}, pool));
  return pages;
}

void FullCache::Fill(Segment& segment, TokenRange run) const try {
  const Ledger::Sparing sparing;
  segment.Place(PagesOf(run, ledger_));
} catch (const MemoryError&) {
  if (!ledger_->can_spill()) throw;
  segment.Place(PagesOf(run, nullptr));
  segment.Evict(segment.pages());
  // Its empty lists would load into no pool.
  segment.Place(Segment::Pages());
}

void FullCache::Seal(size_t end, const std::function<std::string(TokenRange)>& keys_of) {
  while (sealed() < end) {
    const size_t first = RoundDown(sealed(), kPageEntries);
    const TokenRange run{first, std::min(end, RoundDown(first, kSpanTokens) + kSpanTokens)};
    const auto segment = std::make_shared<Segment>(ledger_, shape_, first, keys_of(run));
    Fill(*segment, run);
    ledger_->Watch(segment);
    TruncateExtents(extents_, first);
    extents_.push_back({segment, run.size()});
  }
  const size_t pages = is_on_host() ? SaturatingSub(sealed(), tail_start_) / kPageEntries : 0;
  for (const LayerPtr& layer : tail_) layer->DropOldest(pages);
  tail_start_ += pages * kPageEntries;
}

void FullCache::Refill(size_t first, bool is_on_host, size_t room) {
  std::vector<LayerPtr> tail = MakeTail(*shape_, is_on_host, ledger_);
  for (const LayerPtr& layer : tail) {
    layer->Reserve(tail_start_ - first + room);
    for (size_t token = first; token < tail_start_; ++token) layer->Append({});
    layer->DropNewest(0);
  }
  for (const Extent& extent : extents_) {
    if (extent.end() <= first) continue;
    const size_t begin = std::max(first, extent.segment->first());
    for (const HeadId id : shape_->ids) {
      const LooseHead copy(shape_->layout(id.layer), extent.end() - begin, nullptr);
      std::byte* const* next = copy.head().pages;
      extent.segment->ForEachPage(id, {(begin - extent.segment->first()) / kPageEntries, extent.pages()},
                                  [&](std::byte* page) { std::memcpy(*next++, page, copy.head().layout.bytes()); });
      tail[id.layer]->CopyPagesIn(id.head, begin - first, copy.head());
    }
  }
  tail_ = std::move(tail);
  is_on_host_ = is_on_host;
  // The last page is going to change.
  TruncateExtents(extents_, RoundDown(tail_start_, kPageEntries));
  tail_start_ = first;
}

std::vector<Extent> FullCache::ByNeed() const {
  std::multimap<uint16_t, Extent> sorted;
  for (const Extent& extent : extents_) sorted.emplace(extent.segment->need().spread, extent);
  const auto extents = sorted | std::views::values;
  return {extents.begin(), extents.end()};
}

void FullCache::Evict(size_t entries) {
  size_t kept = entries / kPageEntries;
  for (const std::vector<Extent> extents = ByNeed(); const Extent& extent : extents | std::views::reverse) {
    const size_t own = std::min(kept, extent.resident_pages());
    if (own < extent.resident_pages()) extent.segment->Evict(SaturatingSub(extent.segment->resident_pages(), own));
    kept -= own;
  }
}

void FullCache::Load(size_t entries, size_t spare_bytes) {
  size_t pages = SaturatingSub(DivideUp(std::min(entries, sealed()), kPageEntries),
                               DivideUp(tail_start_ - streamed(), kPageEntries));
  for (const std::vector<Extent> extents = ByNeed(); const Extent& extent : extents | std::views::reverse) {
    const size_t resident = extent.resident_pages();
    const size_t wanted = std::min(pages, extent.pages() - resident);
    if (wanted == 0) continue;
    ledger_->MakeRoom(spare_bytes + wanted * shape_->page_row_bytes(), Priority::kIdle);
    const size_t added = std::min(wanted, SaturatingSub(ledger_->room(), spare_bytes) / shape_->page_row_bytes());
    extent.segment->Load(resident + added);
    pages = added < wanted ? 0 : pages - added;
  }
}

void FullCache::Use(const std::weak_ptr<const Priority>& user) const {
  for (const uint64_t time = ++ledger_->clock; const Extent& extent : extents_) extent.segment->Use(user, time);
}

}  // namespace kvsift
