#include <algorithm>
#include <cmath>
#include <numeric>

#include "methods/registry.h"

namespace kvsift {
namespace {

/// The softmax of each row's deviation over its channels, once those are scaled to their range in `reference`.
std::vector<float> Spreads(Matrix rows, const Matrix& reference) {
  std::vector<float> lowest(reference[0].begin(), reference[0].end());
  std::vector<float> highest = lowest;
  for (size_t row = 1; row < reference.rows(); ++row) {
    for (size_t c = 0; c < lowest.size(); ++c) {
      lowest[c] = std::min(lowest[c], reference[row][c]);
      highest[c] = std::max(highest[c], reference[row][c]);
    }
  }
  const auto channels = static_cast<float>(lowest.size());
  std::vector<float> spreads(rows.rows());
  for (size_t row = 0; row < rows.rows(); ++row) {
    const std::span<float> scaled = rows[row];
    for (size_t c = 0; c < scaled.size(); ++c) {
      scaled[c] = highest[c] > lowest[c] ? (scaled[c] - lowest[c]) / (highest[c] - lowest[c]) : 0;
    }
    const float mean = std::reduce(scaled.begin(), scaled.end()) / channels;
    for (float& value : scaled) value -= mean;
    spreads[row] = Norm(scaled) / std::sqrt(std::max(channels - 1, 1.0F));
  }
  Softmax(spreads);
  return spreads;
}

void ReplaceByRanks(std::span<float> scores) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return scores[i]; });
  for (size_t rank = 0; rank < order.size(); ++rank)
    scores[order[rank]] = static_cast<float>(rank) / static_cast<float>(order.size());
}

class Lag final : public Scorer {
 public:
  Lag(size_t sinks, size_t lag, bool ranks) : sinks_(sinks), lag_(lag), ranks_(ranks) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    std::ranges::fill(scores, 1.0F);
    if (head.size() < sinks_ + 2 * lag_) {
      for (size_t slot = sinks_; slot < head.size(); ++slot) {
        scores[slot] = static_cast<float>(slot - sinks_) / static_cast<float>(head.size() - sinks_);
      }
    }
    for (size_t first = sinks_; first + 2 * lag_ <= head.size(); first += lag_) {
      const SlotRange part{first, first + lag_};
      const SlotRange next{part.end, part.end + lag_};
      std::ranges::transform(Spreads(head.Keys(part), head.Keys(next)), Spreads(head.Values(part), head.Values(next)),
                             &scores[first], [](float key, float value) { return (key + value) / 2; });
      if (ranks_) ReplaceByRanks(scores.subspan(first, lag_));
    }
  }

 private:
  size_t sinks_;
  size_t lag_;
  bool ranks_;
};

Method MakeLagKv(Arguments& arguments) {
  const size_t sinks = arguments.Count({"n_sink", "First tokens that always stay.", 4});
  const size_t lag = arguments.Count({"lag_size", "Entries in a partition.", 128}, 1);
  const bool crosses =
      arguments.Flag({"cross_scoring", "Let partitions compete, rather than keep equal shares.", false});
  return {.scorer = Needing<Lag>({.is_costly = true}, sinks, lag, !crosses), .protection = {sinks}};
}

}  // namespace

MethodSpec LagKvSpec() {
  return {"LagKV", "Keeps the entries that stand out against the next partition's range.", "2504.04704", MakeLagKv};
}

}  // namespace kvsift
