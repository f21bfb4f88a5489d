#pragma once
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/arithmetic.h"
#include "kvsift/compression.h"

namespace kvsift {

struct Rope;

/// Small, because every head wastes half a page; large enough for two AVX-512 vectors of scores.
inline constexpr size_t kPageEntries = 32;

/// Floats in the widest vector. Value rows are padded to it, so that no kernel needs a tail loop.
inline constexpr size_t kWidestVector = 16;

inline constexpr size_t kMaxHeadSize = 1024;

/// Channels of one quantised key or value that share a scale, as in ggml's q8_0 and q4_0.
inline constexpr size_t kBlockChannels = 32;

/// Where an entry came from.
struct EntryTag {
  uint32_t source;   // Its token's index in the sequence.
  int32_t position;  // The position that its key is rotated to.
};

constexpr bool IsQuantized(CacheType type) { return type == CacheType::kQ8 || type == CacheType::kQ4; }

/// A query meets quantised keys as whole numbers up to this, with a step for each block. That is 250 and 16 times
/// finer than the keys.
constexpr float QueryLevels(CacheType type) { return type == CacheType::kQ8 ? 32000 : 127; }

/// For a quantised type, the byte that holds one code or two.
constexpr size_t ElementBytes(CacheType type) {
  if (IsQuantized(type)) return 1;
  return type == CacheType::kF32 ? 4 : 2;
}

/// Where a page holds its keys, or its values: f16 scales as [block][entry], and then the elements.
/// In q4_0, byte i of a block has channel i in its low half and channel i + 16 in its high half.
struct PageSection {
  CacheType type;
  size_t offset;
  size_t channels;  // With padding.

  static constexpr size_t kBlockScaleBytes = kPageEntries * sizeof(uint16_t);

  constexpr size_t blocks() const { return IsQuantized(type) ? channels / kBlockChannels : 0; }
  constexpr size_t elements() const { return type == CacheType::kQ4 ? channels / 2 : channels; }
  constexpr size_t entry_bytes() const { return elements() * ElementBytes(type); }
  constexpr size_t elements_offset() const { return offset + blocks() * kBlockScaleBytes; }
  constexpr size_t end() const { return elements_offset() + kPageEntries * entry_bytes(); }
};

/// A page holds one tag per entry, then values as [entry][element], then keys as [element][entry], so that scores need
/// no horizontal sums. Keys come last, so a page with fewer of their channels is only shorter.
struct PageLayout {
  CacheType key_type;
  CacheType value_type;
  size_t key_size;
  size_t value_size;
  /// The tags are followed by each key's move: the positions by which it is turned whenever it is read. So a quantised
  /// key is rounded once, however often it moves.
  bool has_moves = false;
  /// What rounding took from each value comes next, in q4_0. Attention ignores it, but ReadValue adds it, so that many
  /// small changes to a quantised value neither vanish nor pile up error.
  bool has_residuals = false;
  /// A value is the first channels of its key, so none is stored. `value_type` must be f32, as attention unpacks them.
  bool is_latent = false;

  static constexpr size_t kMovesOffset = kPageEntries * sizeof(EntryTag);

  constexpr size_t value_stride() const {
    return RoundUp(value_size, IsQuantized(value_type) ? kBlockChannels : kWidestVector);
  }
  constexpr size_t key_stride() const { return IsQuantized(key_type) ? RoundUp(key_size, kBlockChannels) : key_size; }
  constexpr PageSection residuals() const {
    return {CacheType::kQ4, kMovesOffset + (has_moves ? kPageEntries * sizeof(int32_t) : 0),
            has_residuals ? value_stride() : 0};
  }
  constexpr PageSection values() const { return {value_type, residuals().end(), is_latent ? 0 : value_stride()}; }
  constexpr PageSection keys() const { return {key_type, values().end(), key_stride()}; }
  constexpr size_t bytes() const { return keys().end(); }
  constexpr PageLayout Narrowed(size_t channels) const {
    return {key_type, value_type, channels, value_size, has_moves, has_residuals, is_latent};
  }
};

/// One head's entries, in order, `kPageEntries` to a page. Slots past `size` hold arbitrary bits.
struct PagedHead {
  PageLayout layout;
  std::byte* const* pages;
  size_t size;
  const Rope* rope = nullptr;  // Needed if the layout has moves.
  /// This many first pages hold only the listed channels of their keys. Attention alone can read those.
  size_t narrow_pages = 0;
  std::span<const uint16_t> narrow_channels = {};

  size_t page_bytes(size_t page) const {
    return (page < narrow_pages ? layout.Narrowed(narrow_channels.size()) : layout).bytes();
  }
  size_t bytes() const {
    return narrow_pages * page_bytes(0) + (DivideUp(size, kPageEntries) - narrow_pages) * layout.bytes();
  }
  std::byte* page(size_t slot) const { return pages[slot / kPageEntries]; }
  EntryTag& tag(size_t slot) const { return reinterpret_cast<EntryTag*>(page(slot))[slot % kPageEntries]; }
  int32_t& move(size_t slot) const {
    return reinterpret_cast<int32_t*>(page(slot) + PageLayout::kMovesOffset)[slot % kPageEntries];
  }
};

}  // namespace kvsift
