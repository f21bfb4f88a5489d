#pragma once
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/arithmetic.h"
#include "kvsift/compression.h"

namespace kvsift {

/// Small, because every head wastes half a page; large enough for two AVX-512 vectors of scores.
inline constexpr size_t kPageEntries = 32;

/// Floats in the widest vector. Value rows are padded to it, so that no kernel needs a tail loop.
inline constexpr size_t kWidestVector = 16;

inline constexpr size_t kMaxHeadSize = 1024;

/// Where an entry came from.
struct EntryTag {
  uint32_t source;   // Its token's index in the sequence.
  int32_t position;  // The position that its key is rotated to.
};

constexpr size_t ElementBytes(CacheType type) { return type == CacheType::kF32 ? 4 : 2; }

/// A page holds one tag per entry, then values as [entry][channel], then keys as [channel][entry], so that scores need
/// no horizontal sums. Keys come last, so a page with fewer of their channels is only shorter.
struct PageLayout {
  CacheType key_type;
  CacheType value_type;
  size_t key_size;
  size_t value_size;

  constexpr size_t value_stride() const { return RoundUp(value_size, kWidestVector); }
  constexpr size_t value_row_bytes() const { return value_stride() * ElementBytes(value_type); }
  static constexpr size_t values_offset() { return kPageEntries * sizeof(EntryTag); }
  constexpr size_t keys_offset() const { return values_offset() + kPageEntries * value_row_bytes(); }
  constexpr size_t bytes() const { return keys_offset() + kPageEntries * key_size * ElementBytes(key_type); }
};

/// One head's entries, in order, `kPageEntries` to a page. Slots past `size` hold arbitrary bits.
struct PagedHead {
  PageLayout layout;
  std::byte* const* pages;
  size_t size;
  /// This many first pages hold only the listed channels of their keys. Attention alone can read those.
  size_t narrow_pages = 0;
  std::span<const uint16_t> narrow_channels = {};

  std::byte* page(size_t slot) const { return pages[slot / kPageEntries]; }
  /// The key's first channel. The others follow at a stride of `kPageEntries` elements.
  std::byte* key(size_t slot) const {
    return page(slot) + layout.keys_offset() + slot % kPageEntries * ElementBytes(layout.key_type);
  }
  std::byte* value(size_t slot) const {
    return page(slot) + PageLayout::values_offset() + slot % kPageEntries * layout.value_row_bytes();
  }
  EntryTag& tag(size_t slot) const { return reinterpret_cast<EntryTag*>(page(slot))[slot % kPageEntries]; }
};

}  // namespace kvsift
