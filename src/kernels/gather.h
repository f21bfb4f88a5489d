#pragma once
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/page_layout.h"

namespace kvsift {

/// Copies entry `kept[i]` of `head` to slot i of `to`, bit for bit, for each i from `first`. `kept` ascends, so the two
/// may be one head.
void GatherEntries(const PagedHead& head, std::span<const uint32_t> kept, size_t first, const PagedHead& to);

struct EntryCopy {
  uint32_t from;
  uint32_t to;
};

/// Copies single entries of `head` to slots of another head, bit for bit, but for their tags. The layout has no
/// moves or residuals.
void CopyEntries(const PagedHead& head, std::span<const EntryCopy> copies, const PagedHead& to);

}  // namespace kvsift
