#pragma once
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/gather.h"

namespace kvsift {

inline constexpr size_t kMostTreeTokens = 64;
/// A path may start anywhere in the first.
inline constexpr size_t kPathPages = kMostTreeTokens / kPageEntries + 1;

/// A pass's newest tokens, where they are not all one text. The first is the root, and each other follows an earlier
/// one. A *chain* is a run in which each follows the one before it.
struct DraftTree {
  struct Path {
    std::array<uint32_t, kMostTreeTokens> nodes;  // From the root.
    size_t size;
  };

  size_t size() const { return parents.size(); }
  bool empty() const { return parents.empty(); }
  size_t ChainEnd(size_t node) const {
    while (node + 1 < size() && parents[node + 1] == node) ++node;
    return node + 1;
  }
  /// The chains after the first.
  size_t branches() const {
    size_t count = 0;
    for (size_t node = 0; (node = ChainEnd(node)) < size();) ++count;
    return count;
  }
  Path PathTo(size_t node) const {
    Path path{{}, 1};
    for (; node > 0; node = parents[node]) path.nodes[path.size++] = static_cast<uint32_t>(node);
    std::reverse(&path.nodes[1], path.nodes.data() + path.size);
    return path;
  }
  size_t Depth(size_t node) const { return PathTo(node).size - 1; }

  std::span<const uint8_t> parents = {};  // The root's is unused.
};

/// For a head that ends with the tree's entries: writes its pages from the root's on as if the tree were only the path.
/// `to` may be the head itself.
inline void GatherPath(const PagedHead& head, DraftTree tree, const DraftTree::Path& path, const PagedHead& to) {
  const size_t page = (head.size - tree.size()) / kPageEntries;
  const auto before = static_cast<uint32_t>((head.size - tree.size()) % kPageEntries);
  std::array<uint32_t, kPathPages * kPageEntries> kept{};
  for (uint32_t slot = 0; slot < before + path.size; ++slot)
    kept[slot] = slot < before ? slot : before + path.nodes[slot - before];
  GatherEntries({head.layout, head.pages + page, before + tree.size()}, std::span(kept).first(before + path.size), 0,
                {head.layout, to.pages + page, before + path.size});
}

}  // namespace kvsift
