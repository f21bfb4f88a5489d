#include <algorithm>

#include "methods/budgets/apportion.h"
#include "methods/registry.h"
namespace kvsift {
namespace {

class Pyramid final : public Budget {
 public:
  Pyramid(size_t window, double steepness) : window_(static_cast<double>(window)), steepness_(steepness) {
    spans_model = true;
  }

  void Allot(std::span<const Ranking> heads, const Cut& cut, std::span<size_t> counts) const override {
    const auto tokens = static_cast<double>(heads[0].head.tokens_seen());
    const double mean = cut.kvpress_ratio ? tokens * (1 - *cut.kvpress_ratio) : static_cast<double>(cut.keep);
    const double most = std::min(2 * mean - mean / steepness_, tokens - window_);
    const double least = 2 * mean - most;
    const auto last = static_cast<double>(heads.back().head.layer());
    std::vector<double> wanted(heads.size(), mean);
    for (size_t i = 0; last > 0 && most >= least && least >= window_ && i < heads.size(); ++i) {
      wanted[i] = most - static_cast<double>(heads[i].head.layer()) * ((most - least) / last);
    }
    Apportion(heads, wanted, cut, counts);
  }

 private:
  double window_;
  double steepness_;
};

Method MakePyramidKv(Arguments& arguments) {
  Method method = MakeSnapKv(arguments);
  const double steepness = arguments.Number({"beta", "The mean count over the last layer's.", 20.0}, 1, 1e6);
  method.budget = std::make_shared<Pyramid>(method.scorer->needs.queries, steepness);
  return method;
}

}  // namespace

MethodSpec PyramidKvSpec() {
  return {"PyramidKV", "snapkv, with more entries in the early layers and fewer in the late.", "2406.02069",
          MakePyramidKv};
}

}  // namespace kvsift
