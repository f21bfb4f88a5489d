// How a GPU holds a page's entries.
#pragma once
#include "cache/entries.h"
#include "kernels/rows.h"

namespace kvsift {

/// Whether rows are stored after GpuGraph::Spread. A latent key is not, since its first channels are its value.
constexpr bool IsSpread(const PageLayout& layout, EntryPart part) {
  return !layout.is_latent && IsQuantized(part == EntryPart::kKey ? layout.key_type : layout.value_type);
}

/// As PagesToRows and RowsToPages. Only quantised latent keys are rounded again, since pages hold those spread.
void ToGpuRows(const PagedHead& head, size_t slot, size_t count, EntryRows rows);
void FromGpuRows(EntryRows rows, size_t count, const PagedHead& head, size_t slot);

}  // namespace kvsift
