#include <algorithm>
#include <numeric>

#include "methods/algebra.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

class SnapKv final : public Scorer {
 public:
  SnapKv(size_t window, size_t kernel, bool max_pool) : window_(window), kernel_(kernel), max_pool_(max_pool) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    std::ranges::fill(scores, 0.0F);
    std::vector<float> votes(head.size());
    const size_t older = SaturatingSub(head.size(), window_);
    // Averages commute, so the whole group can vote in one pass. Maxima need each query head apart.
    const size_t passes = max_pool_ ? head.shape().group : 1;
    for (size_t pass = 0; pass < passes; ++pass) {
      head.RecentAttention({window_, max_pool_ ? std::optional(pass) : std::nullopt}, votes);
      for (size_t slot = 0; slot < older; ++slot) {
        scores[slot] += Pool(std::span(votes).first(older), slot) / static_cast<float>(passes);
      }
    }
  }

 private:
  float Pool(std::span<const float> votes, size_t slot) const {
    const auto near = Neighbourhood(votes, slot, kernel_);
    return max_pool_ ? std::ranges::max(near) : std::reduce(near.begin(), near.end()) / static_cast<float>(kernel_);
  }

  size_t window_;
  size_t kernel_;
  bool max_pool_;
};

}  // namespace

Method MakeSnapKv(Arguments& arguments) {
  const size_t window =
      arguments.Count({"window_size", "Newest tokens, which stay and whose queries vote.", 64}, 1, 4096);
  const size_t kernel = arguments.OddCount({"kernel_size", "Neighbours pooled into each score; odd.", 5}, 255);
  const std::string pool = arguments.Choice({"pool", "How neighbours are pooled.", "avg"}, {"avg", "max"});
  return {.scorer = Needing<SnapKv>({.queries = window}, window, kernel, pool == "max"),
          .protection = {arguments.Sinks(0), window}};
}

MethodSpec SnapKvSpec() { return {"SnapKV", "Keeps what the newest queries attend to.", "2404.14469", MakeSnapKv}; }

}  // namespace kvsift
