#pragma once
#include <span>
#include <vector>

#include "cache/attention/batch_item.h"
#include "runtime/gpu/columns.h"

namespace kvsift {

/// So that each choice in a slot starts at an address that any backend can write to.
inline constexpr size_t kChoiceGranule = 64;

/// Neighbours in a pass whose full caches share a slot, and the rows that their entries take there. The first has its
/// tokens in their own rows. Each other has only what it does not have in common with that one, further on.
struct StagedGroup {
  struct Member {
    size_t item;
    size_t common;     // Its tokens that lie in the first one's rows.
    size_t first_row;  // Of the others.
    Columns columns;
    size_t chosen;  // The entries per head of its working set, if the pass chooses that.
  };
  /// Some pages of a segment, and their first row.
  struct Piece {
    std::shared_ptr<Segment> segment;
    size_t entries;
    size_t row;
  };

  std::vector<Member> members;
  std::vector<Piece> pieces;
  size_t rows = 0;     // With padding.
  size_t longest = 0;  // The tokens that its slot is sized by.
};

/// For the items that attend to a full cache on the host, in a layer that is on a device.
std::vector<StagedGroup> GroupStaged(std::span<const BatchItem> items, size_t layer);

}  // namespace kvsift
