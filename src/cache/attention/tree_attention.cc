#include "cache/attention/tree_attention.h"

namespace kvsift {
namespace {

size_t PageFloats(const PageLayout& layout) { return RoundUp(DivideUp(layout.bytes(), sizeof(float)), kWidestVector); }

/// The head as it would be if the tree were only this path.
PagedHead AlongPath(const PagedHead& head, DraftTree tree, const DraftTree::Path& path, float* room) {
  const size_t root = head.size - tree.size();
  const size_t shared = root / kPageEntries;
  auto** pages = reinterpret_cast<std::byte**>(room + kPathPages * PageFloats(head.layout));
  std::copy_n(head.pages, shared, pages);
  for (size_t page = 0; page < kPathPages; ++page)
    pages[shared + page] = reinterpret_cast<std::byte*>(room + page * PageFloats(head.layout));
  const PagedHead along{head.layout, pages, root + path.size};
  GatherPath(head, tree, path, along);
  return along;
}

}  // namespace

size_t PathFloats(const PageLayout& layout, size_t entries) {
  const size_t list_bytes = (entries / kPageEntries + kPathPages) * sizeof(std::byte*);
  return kPathPages * PageFloats(layout) + RoundUp(list_bytes / sizeof(float), kWidestVector);
}

void AttendAlongPaths(const AttendJob& job, DraftTree tree, float* room, float* scratch, float* states) {
  const size_t root = job.head.size - tree.size();
  for (size_t row = job.row_begin; row < job.row_end;) {
    AttendJob part = job;
    part.row_begin = row;
    part.row_end = std::min(job.row_end, row + kMaxJobRows);
    if (!tree.empty()) {
      const size_t slot = job.own_slot(row);
      const size_t end = tree.ChainEnd(SaturatingSub(slot, root));
      part.row_end = std::min(part.row_end, (row / job.group + root + end - slot) * job.group);
      if (const DraftTree::Path path = tree.PathTo(end - 1); path.size < end) {
        part.head = AlongPath(job.head, tree, path, room);
        part.first_visible -= end - path.size;
        part.entry_end = std::min(job.entry_end, part.head.size);
      }
    }
    Attend(part, scratch, states);
    states += part.rows() * StateStride(job.head.layout);
    row = part.row_end;
  }
}

}  // namespace kvsift
