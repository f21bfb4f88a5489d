// Pages to and from ggml's rows, which GPUs attend to. No bit of an entry changes.
#pragma once
#include <cstddef>

#include "kernels/page_layout.h"

namespace kvsift {

/// Quantised channels are whole blocks, each a scale and its codes.
constexpr size_t RowBytes(CacheType type, size_t channels) {
  const PageSection section{type, 0, channels};
  return section.entry_bytes() + section.blocks() * sizeof(uint16_t);
}

constexpr size_t KeyRowBytes(const PageLayout& layout) { return RowBytes(layout.key_type, layout.key_size); }

constexpr size_t ValueRowBytes(const PageLayout& layout) {
  return layout.is_latent ? 0 : RowBytes(layout.value_type, layout.value_size);
}

constexpr size_t EntryRowBytes(const PageLayout& layout) { return KeyRowBytes(layout) + ValueRowBytes(layout); }

/// Where some entries' keys and values lie, a row for each.
struct EntryRows {
  std::byte* keys;
  std::byte* values;

  EntryRows From(const PageLayout& layout, size_t row) const {
    return {keys + row * KeyRowBytes(layout), values + row * ValueRowBytes(layout)};
  }
};

/// Both are for the head's entries from `slot` on. The tags are left alone.
void PagesToRows(const PagedHead& head, size_t slot, size_t count, EntryRows rows);
void RowsToPages(EntryRows rows, size_t count, const PagedHead& head, size_t slot);

}  // namespace kvsift
