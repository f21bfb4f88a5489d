// Reads keys a page at a time.
#pragma once
#include <cstddef>
#include <span>

#include "kernels/page_layout.h"

namespace kvsift {

/// The floats that UnpackKeys needs.
constexpr size_t UnpackedFloats(const PageLayout& layout) { return layout.key_stride() * kPageEntries; }

/// Whether any key has a move, in the page that starts at `first_slot`.
bool HasMovedKeys(const PagedHead& head, size_t first_slot);

/// Writes that page's keys as [channel][entry], as ReadKey would give them.
void UnpackKeys(const PagedHead& head, size_t first_slot, float* keys);

/// Writes the L2 norm of each of the head's keys.
void KeyNorms(const PagedHead& head, std::span<float> norms);

/// Writes each key's dot product with `direction`.
void ProjectKeys(const PagedHead& head, const float* direction, std::span<float> products);

}  // namespace kvsift
