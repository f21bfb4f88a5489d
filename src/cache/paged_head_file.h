#pragma once
#include <algorithm>

#include "base/sections.h"
#include "cache/page_list.h"
#include "kernels/page_layout.h"

namespace kvsift {

/// What the names of a head's sections start with.
inline std::string HeadName(size_t layer, size_t head) { return Cat("layer.", layer, ".head.", head, '.'); }

template <typename Item>
bool AscendsBelow(const std::vector<Item>& items, size_t end) {
  return std::ranges::adjacent_find(items, std::greater_equal()) == items.end() &&
         (items.empty() || items.back() < end);
}

/// A bounded layer's may be negative, once the others have been renumbered.
bool IsPosition(int64_t position);

/// Slots from `used` on hold what the page held before, which may be another user's.
void ClearUnused(const PageLayout& layout, std::byte* page, size_t used);

/// The tokens that a saved head holds, out of a sequence of `tokens`.
std::vector<uint32_t> LoadSources(const SectionReader& in, const std::string& name, size_t tokens);

/// Writes the pages as they lie in memory.
void SavePages(SectionWriter& out, const std::string& name, const PagedHead& head);
/// Fills `pages`, which are empty, for a head like `head` that holds the first of these `sources`.
void LoadPages(const SectionReader& in, const std::string& name, PagedHead head, std::span<const uint32_t> sources,
               PageList& pages);

}  // namespace kvsift
