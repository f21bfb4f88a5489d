#include "kernels/rows.h"

#include <algorithm>
#include <cstring>

// The memory sets the pace, so the baseline's 128 bits are enough.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kVectorBytes = 16;
constexpr size_t kScaleBytes = sizeof(uint16_t);

enum class Way : uint8_t { kToRows, kToPage };

template <Way kWay>
void Move(std::byte* in_page, std::byte* in_rows, size_t bytes) {
  kWay == Way::kToRows ? std::memcpy(in_rows, in_page, bytes) : std::memcpy(in_page, in_rows, bytes);
}

/// A page's half bytes are signed, and ggml's have 8 added.
constexpr uint8_t Flip(CacheType type) { return type == CacheType::kQ4 ? 0x88 : 0; }

constexpr size_t BlockBytes(CacheType type) { return PageSection{type, 0, kBlockChannels}.entry_bytes(); }

template <CacheType kType>
constexpr size_t OffsetInRow(size_t element) {
  return element * ElementBytes(kType) + (IsQuantized(kType) ? (element / BlockBytes(kType) + 1) * kScaleBytes : 0);
}

/// A square of as many lines as a vector has elements.
template <CacheType kType>
HWY_INLINE void Transpose(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride) {
  using Element = hwy::UnsignedFromSize<ElementBytes(kType)>;
  constexpr size_t kSide = kVectorBytes / sizeof(Element);
  const hn::Full128<Element> d;
  const hn::Full128<uint8_t> bytes;
  hn::Vec<decltype(d)> lines[kSide];
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i) {
    const auto line = hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from + i * from_stride));
    lines[i] = hn::BitCast(d, hn::Xor(line, hn::Set(bytes, Flip(kType))));
  }
#pragma GCC unroll 4
  for (size_t round = 1; round < kSide; round *= 2) {
    hn::Vec<decltype(d)> shuffled[kSide];
#pragma GCC unroll 8
    for (size_t i = 0; i < kSide / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(d, lines[i], lines[i + kSide / 2]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(d, lines[i], lines[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kSide; ++i) lines[i] = shuffled[i];
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i)
    hn::StoreU(hn::BitCast(bytes, lines[i]), bytes, reinterpret_cast<uint8_t*>(to + i * to_stride));
}

/// Some entries of one page, and the keys or values of theirs that are moved.
struct PagePart {
  std::byte* page;
  size_t first;
  size_t count;
  PageSection section;
  size_t channels;  // Without padding.
  std::byte* rows;
};

template <CacheType kType, Way kWay>
void MoveScales(const PagePart& part) {
  const size_t stride = RowBytes(kType, part.channels);
  for (size_t block = 0; block < part.section.blocks(); ++block) {
    std::byte* scales = part.page + part.section.offset + (block * kPageEntries + part.first) * kScaleBytes;
    std::byte* rows = part.rows + block * (kScaleBytes + BlockBytes(kType));
    for (size_t entry = 0; entry < part.count; ++entry)
      Move<kWay>(scales + entry * kScaleBytes, rows + entry * stride, kScaleBytes);
  }
}

template <CacheType kType, Way kWay>
void MoveKeys(const PagePart& part) {
  constexpr size_t kBytes = ElementBytes(kType);
  constexpr size_t kSide = kVectorBytes / kBytes;
  constexpr size_t kLine = kPageEntries * kBytes;
  const size_t stride = RowBytes(kType, part.channels);
  const size_t elements = part.section.elements();
  MoveScales<kType, kWay>(part);
  for (size_t entry = 0; entry < part.count; entry += kSide) {
    std::byte* lines = part.page + part.section.elements_offset() + (part.first + entry) * kBytes;
    std::byte* rows = part.rows + entry * stride;
    const size_t entries = std::min(kSide, part.count - entry);
    size_t element = 0;
    for (; entries == kSide && element + kSide <= elements; element += kSide) {
      if constexpr (kWay == Way::kToRows) {
        Transpose<kType>(lines + element * kLine, kLine, rows + OffsetInRow<kType>(element), stride);
      } else {
        Transpose<kType>(rows + OffsetInRow<kType>(element), stride, lines + element * kLine, kLine);
      }
    }
    for (; element < elements; ++element) {
      for (size_t own = 0; own < entries; ++own) {
        std::byte* in_page = lines + element * kLine + own * kBytes;
        std::byte* in_rows = rows + own * stride + OffsetInRow<kType>(element);
        Move<kWay>(in_page, in_rows, kBytes);
        *(kWay == Way::kToRows ? in_rows : in_page) ^= std::byte{Flip(kType)};
      }
    }
  }
}

template <CacheType kType, Way kWay>
void MoveValues(const PagePart& part) {
  const size_t stride = RowBytes(kType, part.channels);
  const size_t padded = part.section.entry_bytes();
  std::byte* values = part.page + part.section.elements_offset() + part.first * padded;
  if (padded == stride) return Move<kWay>(values, part.rows, part.count * stride);
  MoveScales<kType, kWay>(part);
  for (size_t entry = 0; entry < part.count; ++entry, values += padded) {
    std::byte* row = part.rows + entry * stride;
    if constexpr (IsQuantized(kType)) {
      for (size_t element = 0; element < padded; element += BlockBytes(kType)) {
        Move<kWay>(values + element, row + OffsetInRow<kType>(element), BlockBytes(kType));
        std::byte* codes = kWay == Way::kToRows ? row + OffsetInRow<kType>(element) : values + element;
        for (size_t i = 0; i < BlockBytes(kType); ++i) codes[i] ^= std::byte{Flip(kType)};
      }
    } else {
      Move<kWay>(values, row, stride);
      if constexpr (kWay == Way::kToPage) std::fill(values + stride, values + padded, std::byte{0});
    }
  }
}

template <Way kWay, CacheType... kTypes>
void MoveAs(const PagePart& keys, const PagePart& values) {
  ((keys.section.type == kTypes ? MoveKeys<kTypes, kWay>(keys) : void()), ...);
  if (values.section.channels > 0) ((values.section.type == kTypes ? MoveValues<kTypes, kWay>(values) : void()), ...);
}

template <Way kWay>
void MoveEntries(const PagedHead& head, size_t slot, size_t count, EntryRows rows) {
  const PageLayout& layout = head.layout;
  while (count > 0) {
    const size_t first = slot % kPageEntries;
    const size_t own = std::min(count, kPageEntries - first);
    MoveAs<kWay, CacheType::kF16, CacheType::kF32, CacheType::kQ8, CacheType::kQ4>(
        {head.page(slot), first, own, layout.keys(), layout.key_size, rows.keys},
        {head.page(slot), first, own, layout.values(), layout.value_size, rows.values});
    rows = rows.From(layout, own);
    slot += own;
    count -= own;
  }
}

}  // namespace

void PagesToRows(const PagedHead& head, size_t slot, size_t count, EntryRows rows) {
  MoveEntries<Way::kToRows>(head, slot, count, rows);
}

void RowsToPages(EntryRows rows, size_t count, const PagedHead& head, size_t slot) {
  MoveEntries<Way::kToPage>(head, slot, count, rows);
}

}  // namespace kvsift
HWY_AFTER_NAMESPACE();
