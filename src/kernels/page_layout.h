#pragma once
#include <cstddef>
#include <cstdint>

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

/// A page holds keys as [channel][entry], so that scores need no horizontal sums, then values as [entry][channel],
/// then one tag per entry.
struct PageLayout {
  CacheType key_type;
  CacheType value_type;
  size_t key_size;
  size_t value_size;

  constexpr size_t value_stride() const { return RoundUp(value_size, kWidestVector); }
  constexpr size_t value_row_bytes() const { return value_stride() * ElementBytes(value_type); }
  constexpr size_t values_offset() const { return kPageEntries * key_size * ElementBytes(key_type); }
  constexpr size_t tags_offset() const { return values_offset() + kPageEntries * value_row_bytes(); }
  constexpr size_t bytes() const { return tags_offset() + kPageEntries * sizeof(EntryTag); }
};

/// One head's entries, in order, `kPageEntries` to a page. Slots past `size` hold arbitrary bits.
struct PagedHead {
  PageLayout layout;
  std::byte* const* pages;
  size_t size;

  std::byte* page(size_t slot) const { return pages[slot / kPageEntries]; }
  /// The key's first channel. The others follow at a stride of `kPageEntries` elements.
  std::byte* key(size_t slot) const { return page(slot) + slot % kPageEntries * ElementBytes(layout.key_type); }
  std::byte* value(size_t slot) const {
    return page(slot) + layout.values_offset() + slot % kPageEntries * layout.value_row_bytes();
  }
  EntryTag& tag(size_t slot) const {
    return reinterpret_cast<EntryTag*>(page(slot) + layout.tags_offset())[slot % kPageEntries];
  }
};

}  // namespace kvsift
