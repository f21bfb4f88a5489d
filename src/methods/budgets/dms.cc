#include <algorithm>

#include "methods/budgets/competition.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

/// A size raises the threshold as far as it needs.
class Threshold final : public Budget {
 public:
  Threshold(std::optional<double> threshold, size_t least) : threshold_(threshold), least_(least) {
    spans_model = true;
  }

  void Allot(std::span<const Ranking> heads, const Cut& cut, std::span<size_t> counts) const override {
    size_t total = 0;
    for (size_t i = 0; i < heads.size(); ++i) {
      size_t count = 0;
      for (size_t slot = 0; slot < heads[i].head.size(); ++slot) {
        if (heads[i].is_protected[slot] != 0 || !threshold_ || heads[i].scores[slot] >= static_cast<float>(*threshold_))
          ++count;
      }
      counts[i] = std::max(count, least_);
      total += counts[i];
    }
    if (DivideUp(total, heads.size()) > cut.keep) MakeCompetition({.least = least_})->Allot(heads, cut, counts);
  }

 private:
  std::optional<double> threshold_;
  size_t least_;
};

Method MakeDms(Arguments& arguments) {
  Method method = arguments.InnerScores("press");
  const auto threshold =
      arguments.OptionalNumber("threshold", "Entries that score below this go; none is what a size needs.", -1e9, 1e9);
  method.budget = std::make_shared<Threshold>(threshold, arguments.is_kvpress() ? 0 : 1);
  method.protection.recent = std::max(method.protection.recent,
                                      arguments.Count({"sliding_window_size", "Newest tokens that always stay.", 128}));
  const bool decodes = arguments.Flag({"decoding", "Go on evicting after the prompt.", false});
  method.schedule.decode = DecodeRule::kAppend;
  method.schedule.waits_for_decode = false;
  if (decodes) method.schedule.decode = threshold ? DecodeRule::kSlide : DecodeRule::kHoldRatio;
  method.schedule.has_own_rule = threshold.has_value();
  if (threshold) method.schedule.default_ratio = 0;
  return method;
}

}  // namespace

MethodSpec DmsSpec() {
  return {"DMS", "Evicts whatever another method scores below a threshold.", "2506.05345", MakeDms};
}

}  // namespace kvsift
