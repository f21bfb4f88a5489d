#include "cache/spill/spill.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "kernels/gather.h"

namespace kvsift {
namespace {

/// A disk takes several small writes at once sooner than one after another.
constexpr size_t kWriters = 3;

void TruncateExtents(std::vector<Spill::Extent>& extents, size_t entries) {
  size_t count = 0;
  for (; count < extents.size() && entries > 0; ++count)
    entries -= extents[count].entries = std::min(extents[count].entries, entries);
  extents.resize(count);
}

}  // namespace

void CopyIntoPage(const HostEntries& source, TokenRange tokens, size_t index, std::byte* page) {
  const size_t first = index * kPageEntries;
  const size_t begin = Excess(tokens.begin, first);
  const size_t end = std::min(kPageEntries, Excess(tokens.end, first));
  std::array<uint32_t, kPageEntries> slots{};
  for (size_t slot = begin; slot < end; ++slot) slots[slot] = source.first + (first + slot - tokens.begin);
  GatherEntries(source.pages, std::span(slots).first(end), begin, {source.pages.layout, &page, kPageEntries});
}

Spill::Spill(SpillSettings settings, std::vector<size_t> page_bytes, std::vector<Extent> extents)
    : settings_(std::move(settings)), page_bytes_(std::move(page_bytes)), extents_(std::move(extents)) {
  for (const Extent& extent : extents_) size_ += extent.entries;
}

size_t Spill::bytes() const {
  return DivideUp(size_, kPageEntries) * std::reduce(page_bytes_.begin(), page_bytes_.end());
}

size_t Spill::buffer_bytes() const {
  return Segment::BufferBytes(settings_.block_pages, std::ranges::max(page_bytes_));
}

void Spill::Truncate(size_t entries) {
  if (entries < size_) TruncateExtents(extents_, size_ = entries);
}

std::vector<Spill::Stretch> Spill::Extend(std::vector<Extent>& extents, size_t total) const {
  const auto make_segment = [&](size_t capacity, size_t claimed) {
    auto segment = std::make_shared<Segment>(settings_.file, page_bytes_, capacity);
    segment->Claim(0, claimed);
    return segment;
  };
  std::vector<Stretch> stretches;
  TruncateExtents(extents, RoundDown(size_, kPageEntries));
  const size_t whole_pages = total / kPageEntries;
  for (size_t page = size_ / kPageEntries; page < whole_pages;) {
    if (extents.empty() || extents.back().pages() == settings_.block_pages) extents.push_back({nullptr, 0});
    Extent& last = extents.back();
    const size_t begin = last.pages();
    const size_t end = std::min(settings_.block_pages, begin + whole_pages - page);
    std::shared_ptr<Segment> origin;
    // Where a fork has gone on first, the segment is copied, so that a long chat's reads stay large.
    if (!last.segment || !last.segment->Claim(begin, end))
      origin = std::exchange(last.segment, make_segment(settings_.block_pages, end));
    last.entries = end * kPageEntries;
    stretches.push_back({last.segment.get(), page - begin, begin, end, std::move(origin)});
    page += end - begin;
  }
  // A page that is not full will be replaced, so it lies apart.
  if (total % kPageEntries > 0) {
    extents.push_back({make_segment(1, 1), total % kPageEntries});
    stretches.push_back({extents.back().segment.get(), whole_pages, 0, 1, nullptr});
  }
  return stretches;
}

void Spill::WriteHead(size_t head, std::span<const Stretch> stretches, const HostEntries& source, size_t total,
                      std::byte* buffer) const {
  const size_t page_bytes = page_bytes_[head];
  for (const Stretch& stretch : stretches) {
    if (stretch.origin)
      std::memmove(buffer, stretch.origin->Read(head, 0, stretch.begin, buffer), stretch.begin * page_bytes);
    std::byte* added = buffer + stretch.begin * page_bytes;
    std::memset(added, 0, (stretch.end - stretch.begin) * page_bytes);
    if (&stretch == stretches.data() && size_ % kPageEntries > 0) {
      const Extent& last = extents_.back();
      const Sectors sectors = AllocateSectors(Segment::BufferBytes(1, page_bytes));
      std::memcpy(added, last.segment->Read(head, last.pages() - 1, last.pages(), sectors.get()), page_bytes);
    }
    for (size_t page = stretch.begin; page < stretch.end; ++page)
      CopyIntoPage(source, {size_, total}, stretch.first_page + page, buffer + page * page_bytes);
    stretch.segment->Write(head, stretch.origin ? 0 : stretch.begin, stretch.end, buffer);
  }
}

void Spill::Append(size_t count, const std::function<HostEntries(size_t head)>& source,
                   const std::shared_ptr<PagePool>& pool, const ParallelFor& parallel) {
  if (count == 0) return;
  PageList buffers(pool, buffer_bytes());
  buffers.PrepareWrite(0, kWriters);
  std::vector<Extent> extents = extents_;
  const std::vector<Stretch> stretches = Extend(extents, size_ + count);
  std::atomic<size_t> next_head = 0;
  parallel(kWriters, [&](size_t writer) {
    for (size_t head = 0; (head = next_head++) < page_bytes_.size();)
      WriteHead(head, stretches, source(head), size_ + count, buffers.data()[writer]);
  });
  extents_ = std::move(extents);
  size_ += count;
}

void Spill::ForEachPage(size_t head, const std::function<void(std::byte*)>& visit, SlotRange pages) const {
  const Sectors buffer = AllocateSectors(buffer_bytes());
  for (size_t first = 0; const Extent& extent : extents_) {
    const size_t begin = Excess(pages.begin, first);
    const size_t end = std::min(Excess(pages.end, first), extent.pages());
    first += extent.pages();
    if (begin >= end) continue;
    std::byte* read = extent.segment->Read(head, begin, end, buffer.get());
    for (size_t page = 0; page < end - begin; ++page) visit(read + page * page_bytes_[head]);
  }
}

}  // namespace kvsift
