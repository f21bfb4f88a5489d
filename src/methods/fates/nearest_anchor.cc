#include "methods/fates/nearest_anchor.h"

#include <algorithm>
#include <iterator>

namespace kvsift {

std::vector<Merge> JoinNearestAnchor(const Ranking& ranking, std::span<const uint32_t> kept) {
  std::vector<uint32_t> anchors;
  std::ranges::copy_if(kept, std::back_inserter(anchors),
                       [&](uint32_t slot) { return ranking.is_protected[slot] == 0; });
  std::vector<Merge> merges;
  size_t nearest = 0;
  for (uint32_t slot = 0; !anchors.empty() && slot < ranking.head.size(); ++slot) {
    while (nearest + 1 < anchors.size() && 2 * slot > anchors[nearest] + anchors[nearest + 1]) ++nearest;
    if (slot != anchors[nearest] && ranking.is_protected[slot] == 0) merges.push_back({slot, anchors[nearest]});
  }
  return merges;
}

}  // namespace kvsift
