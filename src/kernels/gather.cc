#include "kernels/gather.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>

namespace kvsift {
namespace {

/// Entries that are neighbours in the page that they come from, and in the one that they go to.
struct Run {
  const std::byte* page;
  size_t from;
  size_t to;
  size_t count;
};

/// For what a page holds entry by entry.
void CopyRows(std::span<const Run> runs, size_t offset, size_t entry_bytes, std::byte* page) {
  for (const Run& run : runs) {
    std::memmove(page + offset + run.to * entry_bytes, run.page + offset + run.from * entry_bytes,
                 run.count * entry_bytes);
  }
}

/// For rows that have an element of each entry. A copy of fixed size is far faster than one of a run's own, so each run
/// brings a whole row that ends where it does, and the run before it overwrites the excess. The tags, which start every
/// page, keep that read inside the page.
template <size_t kElementBytes>
void CopyColumns(std::span<const Run> runs, size_t offset, size_t rows, std::byte* page) {
  constexpr size_t kRowBytes = kPageEntries * kElementBytes;
  constexpr size_t kRowsAtOnce = 32;
  static_assert(kRowBytes <= PageLayout::kMovesOffset);
  const size_t begin = runs.front().to * kElementBytes;
  const size_t bytes = (runs.back().to + runs.back().count) * kElementBytes - begin;
  std::byte staged[kRowsAtOnce][2 * kRowBytes];
  for (size_t first = 0; first < rows; first += kRowsAtOnce, offset += kRowsAtOnce * kRowBytes) {
    const size_t count = std::min(kRowsAtOnce, rows - first);
    for (const Run& run : runs | std::views::reverse) {
      const std::byte* from = run.page + offset + (run.from + run.count) * kElementBytes - kRowBytes;
      const size_t to = (run.to + run.count) * kElementBytes;
      for (size_t row = 0; row < count; ++row) std::memcpy(&staged[row][to], from + row * kRowBytes, kRowBytes);
    }
    for (size_t row = 0; row < count; ++row) {
      std::byte* to = page + offset + row * kRowBytes;
      if (bytes == kRowBytes) {
        std::memcpy(to, &staged[row][kRowBytes], kRowBytes);
      } else {
        std::memcpy(to + begin, &staged[row][kRowBytes + begin], bytes);
      }
    }
  }
}

void CopyRuns(const PageLayout& layout, std::span<const Run> runs, std::byte* page) {
  const PageSection keys = layout.keys();
  CopyRows(runs, 0, sizeof(EntryTag), page);
  if (layout.has_moves) CopyRows(runs, PageLayout::kMovesOffset, sizeof(int32_t), page);
  for (const PageSection& values : {layout.residuals(), layout.values()}) {
    if (values.channels == 0) continue;
    CopyColumns<2>(runs, values.offset, values.blocks(), page);
    CopyRows(runs, values.elements_offset(), values.entry_bytes(), page);
  }
  CopyColumns<2>(runs, keys.offset, keys.blocks(), page);
  if (IsQuantized(keys.type)) {
    CopyColumns<1>(runs, keys.elements_offset(), keys.elements(), page);
  } else {
    (keys.type == CacheType::kF16 ? CopyColumns<2> : CopyColumns<4>)(runs, keys.offset, keys.elements(), page);
  }
}

template <size_t kElementBytes>
void CopyColumn(const Run& run, size_t offset, size_t rows, std::byte* page) {
  for (size_t row = 0; row < rows; ++row, offset += kPageEntries * kElementBytes)
    std::memcpy(page + offset + run.to * kElementBytes, run.page + offset + run.from * kElementBytes, kElementBytes);
}

}  // namespace

void CopyEntries(const PagedHead& head, std::span<const EntryCopy> copies, const PagedHead& to) {
  const PageSection keys = head.layout.keys();
  const PageSection values = head.layout.values();
  const auto copy_key = IsQuantized(keys.type)         ? CopyColumn<1>
                        : keys.type == CacheType::kF16 ? CopyColumn<2>
                                                       : CopyColumn<4>;
  for (const EntryCopy copy : copies) {
    const Run run{head.page(copy.from), copy.from % kPageEntries, copy.to % kPageEntries, 1};
    std::byte* page = to.page(copy.to);
    CopyColumn<2>(run, values.offset, values.blocks(), page);
    CopyRows({&run, 1}, values.elements_offset(), values.entry_bytes(), page);
    CopyColumn<2>(run, keys.offset, keys.blocks(), page);
    copy_key(run, keys.elements_offset(), keys.elements(), page);
  }
}

void GatherEntries(const PagedHead& head, std::span<const uint32_t> kept, size_t first, const PagedHead& to) {
  for (size_t slot = first; slot < kept.size();) {
    std::array<Run, kPageEntries> runs;
    size_t count = 0;
    std::byte* page = to.page(slot);
    for (const size_t end = std::min(kept.size(), RoundUp(slot + 1, kPageEntries)); slot < end; ++slot) {
      const size_t from = kept[slot] % kPageEntries;
      if (count > 0 && from > 0 && kept[slot] == kept[slot - 1] + 1) {
        ++runs[count - 1].count;
      } else {
        runs[count++] = {head.page(kept[slot]), from, slot % kPageEntries, 1};
      }
    }
    CopyRuns(head.layout, std::span(runs).first(count), page);
  }
}

}  // namespace kvsift
