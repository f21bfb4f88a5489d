#include "methods/fates/nearest_anchor.h"

#include <algorithm>
#include <iterator>

namespace kvsift {

void JoinNearestAnchor(const Ranking& ranking, const Cut& /*cut*/, HeadEdit& edit) {
  if (!edit.kept) return;
  std::vector<uint32_t> anchors;
  std::ranges::copy_if(*edit.kept, std::back_inserter(anchors),
                       [&](uint32_t slot) { return ranking.is_protected[slot] == 0; });
  size_t nearest = 0;
  for (uint32_t slot = 0; !anchors.empty() && slot < ranking.head.size(); ++slot) {
    while (nearest + 1 < anchors.size() && 2 * slot > anchors[nearest] + anchors[nearest + 1]) ++nearest;
    if (slot != anchors[nearest] && ranking.is_protected[slot] == 0) edit.merges.push_back({slot, anchors[nearest]});
  }
}

}  // namespace kvsift
