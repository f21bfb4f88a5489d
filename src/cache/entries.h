// Ways to name some of a head's entries, and to change them.
#pragma once
#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "cache/shape.h"
#include "kernels/matrix.h"

namespace kvsift {

enum class EntryPart : uint8_t { kKey, kValue };

/// The slots [begin, end) of a head.
struct SlotRange {
  size_t begin;
  size_t end;

  size_t size() const { return end - begin; }
};

/// They ascend.
using Slots = std::vector<uint32_t>;

inline Slots SlotsIn(SlotRange range) {
  Slots slots(range.size());
  std::iota(slots.begin(), slots.end(), static_cast<uint32_t>(range.begin));
  return slots;
}

/// A head, or a copy of some of its entries.
struct EntrySet {
  size_t head;
  PagedHead pages;
  std::span<const uint32_t> origins = {};  // For a copy, the slots that it was made from.

  size_t origin(size_t slot) const { return origins.empty() ? slot : origins[slot]; }
  Slots Origins(SlotRange range) const {
    Slots slots = SlotsIn(range);
    for (uint32_t& slot : slots) slot = origin(slot);
    return slots;
  }
};

/// New keys or values for some slots, a row for each.
struct Rewrite {
  EntryPart part;
  Slots slots;
  Matrix rows;
};

/// Before it goes, the entry in slot `from` is averaged into the one in slot `into`, which stays.
struct Merge {
  uint32_t from;
  uint32_t into;
  float share;  // Of the mean so far.
};

/// The entry in `slot`, which stays, takes another value.
struct NewValue {
  uint32_t slot;
  std::vector<float> value;
};

/// What a method decided for one head.
struct HeadEdit {
  std::optional<Slots> kept;          // Unset: all.
  std::vector<Merge> merges = {};     // Ordered by `into`.
  std::vector<float> scores = {};     // To store with the entries, one per slot.
  std::vector<NewValue> values = {};  // Ordered by slot.

  /// These three are for an edit whose `kept` is set.
  std::span<const uint32_t> survivors() const { return kept ? *kept : std::span<const uint32_t>(); }
  /// Entries before this slot stay as they are, so their pages stay shared.
  size_t FirstChanged() const {
    size_t end = survivors().size();
    if (!merges.empty()) end = std::min<size_t>(end, merges.front().into);
    if (!values.empty()) end = std::min<size_t>(end, values.front().slot);
    size_t slot = 0;
    while (slot < end && survivors()[slot] == slot) ++slot;
    return slot;
  }
  /// Where an entry that stays ends up.
  uint32_t NewSlot(uint32_t slot) const { return std::ranges::lower_bound(survivors(), slot) - survivors().begin(); }
};

}  // namespace kvsift
