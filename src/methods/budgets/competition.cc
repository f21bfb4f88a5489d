#include "methods/budgets/competition.h"

#include <algorithm>

#include "methods/selectors/top.h"

namespace kvsift {
namespace {

class Competition final : public Budget {
 public:
  explicit Competition(const CompetitionRules& rules) : rules_(rules) { spans_model = rules.spans_model; }

  void Allot(std::span<const Ranking> heads, const Cut& cut, std::span<size_t> counts) const override {
    const size_t floor = std::clamp(static_cast<size_t>(static_cast<double>(cut.keep) * rules_.safeguard),
                                    std::min(rules_.least, cut.keep), cut.keep);
    size_t places = Places(heads, cut);
    std::vector<Candidate> rivals;
    for (size_t head = 0; head < heads.size(); ++head) {
      std::vector<Candidate> candidates = Candidates(heads[head]);
      for (Candidate& candidate : candidates) candidate.head = static_cast<uint32_t>(head);
      const auto safe = MoveBestToFront(candidates, SaturatingSub(floor, heads[head].protected_count));
      counts[head] = heads[head].protected_count + safe.size();
      places = SaturatingSub(places, counts[head]);
      rivals.insert(rivals.end(), candidates.begin() + std::ssize(safe), candidates.end());
    }
    for (const Candidate& winner : MoveBestToFront(rivals, places)) ++counts[winner.head];
  }

 private:
  size_t Places(std::span<const Ranking> heads, const Cut& cut) const {
    if (!cut.kvpress_ratio || rules_.total == KvpressTotal::kPerHead) return cut.keep * heads.size();
    const size_t tokens = heads[0].head.size() - cut.restored;
    const size_t entries = tokens * heads.size();
    if (rules_.total == KvpressTotal::kFloorKept) return KeptCount(entries, *cut.kvpress_ratio, Rounding::kKvpress);
    const double removed =
        std::min(1.0, *cut.kvpress_ratio + static_cast<double>(cut.restored) / static_cast<double>(tokens));
    return entries + cut.restored * heads.size() - static_cast<size_t>(static_cast<double>(entries) * removed);
  }

  CompetitionRules rules_;
};

size_t LeastEntries(const Arguments& arguments) { return arguments.is_kvpress() ? 0 : 1; }

}  // namespace

std::shared_ptr<const Budget> MakeCompetition(const CompetitionRules& rules) {
  return std::make_shared<Competition>(rules);
}

CompetitionRules AdaKvRules(Arguments& arguments) {
  return {.safeguard = arguments.Number({"alpha_safeguard", "Each head's sure share of the mean count.", 0.2}, 0, 1),
          .least = LeastEntries(arguments)};
}

std::shared_ptr<const Budget> KvZipBudget(Arguments& arguments) {
  const bool by_layer = arguments.Flag({"layerwise", "Heads compete within each layer, not across the model.", false});
  return MakeCompetition(
      {.spans_model = !by_layer, .least = LeastEntries(arguments), .total = KvpressTotal::kFloorRemoved});
}

}  // namespace kvsift
