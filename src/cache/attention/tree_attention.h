#pragma once
#include "cache/draft_tree.h"
#include "kernels/attend.h"

namespace kvsift {

/// The room that AttendAlongPaths needs, for a head of so many entries.
size_t PathFloats(const PageLayout& layout, size_t entries);

/// Attend, for any number of rows, where the head ends with a tree's entries. Each chain sees copies of its path's,
/// in the slots that they would have in a plain text, and so gets the same bits. Allocates nothing.
void AttendAlongPaths(const AttendJob& job, DraftTree tree, float* room, float* scratch, float* states);

}  // namespace kvsift
