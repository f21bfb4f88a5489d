#include <algorithm>

#include "methods/registry.h"
#include "methods/selectors/top.h"

namespace kvsift {
namespace {

class HeadsCompete final : public Budget {
 public:
  HeadsCompete(double safeguard, size_t least) : safeguard_(safeguard), least_(least) {}

  void Allot(std::span<const Ranking> heads, size_t keep, std::span<size_t> counts) const override {
    const size_t floor = std::max(least_, static_cast<size_t>(static_cast<double>(keep) * safeguard_));
    size_t places = keep * heads.size();
    std::vector<Candidate> rivals;
    for (size_t head = 0; head < heads.size(); ++head) {
      std::vector<Candidate> candidates = Candidates(heads[head]);
      const auto safe = MoveBestToFront(candidates, Excess(floor, heads[head].protected_count));
      counts[head] = heads[head].protected_count + safe.size();
      places = Excess(places, counts[head]);
      rivals.insert(rivals.end(), candidates.begin() + std::ssize(safe), candidates.end());
    }
    for (const Candidate& winner : MoveBestToFront(rivals, places)) ++counts[winner.head];
  }

 private:
  double safeguard_;
  size_t least_;
};

Method Make(Arguments& arguments) {
  Method method = arguments.Inner("press");
  if (method.gate) arguments.Fail("it needs a method that scores each entry, as in adakv(snapkv).");
  const double safeguard =
      arguments.Number({"alpha_safeguard", "Each head's sure share of the mean count.", 0.2}, 0, 1);
  method.budget = std::make_shared<HeadsCompete>(safeguard, arguments.compat() == Compat::kKvpress ? 0 : 1);
  return method;
}

}  // namespace

MethodSpec AdaKvSpec() {
  return {"adakv", "Lets a layer's heads compete for its entries, by another method's scores.", "2407.11550", Make};
}

}  // namespace kvsift
