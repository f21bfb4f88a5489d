#include <algorithm>
#include <numeric>

#include "methods/registry.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

/// Starts with the oldest entries, and lets each further block compete with the survivors so far.
class BlockByBlock final : public Selector {
 public:
  BlockByBlock(std::shared_ptr<const LayerScorer> scorer, size_t block) : scorer_(std::move(scorer)), block_(block) {}

  std::vector<uint32_t> Select(const Ranking& ranking, size_t count, const Cut& cut) const override {
    std::vector<uint32_t> kept(count);
    std::iota(kept.begin(), kept.end(), 0);
    for (size_t next = count; next < ranking.head.size();) {
      for (const size_t end = std::min(ranking.head.size(), next + block_); next < end; ++next) kept.push_back(next);
      Ranking round{ranking.head.Subset(kept), std::vector<float>(kept.size())};
      for (const uint32_t slot : kept)
        round.protected_count += round.is_protected.emplace_back(ranking.is_protected[slot]);
      scorer_->ScoreLayer({&round, 1}, cut);
      std::vector<uint32_t> winners = SelectTop(round, count);
      for (uint32_t& slot : winners) slot = kept[slot];
      kept = std::move(winners);
    }
    return kept;
  }

 private:
  std::shared_ptr<const LayerScorer> scorer_;
  size_t block_;
};

Method MakeBlock(Arguments& arguments) {
  Method method = arguments.InnerScores("press");
  if (method.needs.queries > 0) {
    arguments.Fail(
        "it needs a method that does not use the newest queries, as in block(keydiff). For one that does, use "
        "--chunk.");
  }
  method.selector = std::make_shared<BlockByBlock>(
      method.scorer, arguments.Count({"block_size", "Entries that join in each round.", 128}, 1));
  return method;
}

}  // namespace

MethodSpec BlockSpec() {
  return {"Block", "Applies another method block by block, after the whole text is read.", "2504.15364", MakeBlock};
}

}  // namespace kvsift
