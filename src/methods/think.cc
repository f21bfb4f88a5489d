#include <algorithm>
#include <numeric>

#include "methods/registry.h"
#include "methods/scorers/recency.h"

namespace kvsift {
namespace {

std::vector<float> SquareSums(Matrix rows) {
  for (size_t row = 0; row < rows.rows(); ++row) {
    for (float& value : rows[row]) value *= value;
  }
  return rows.ColumnSums();
}

class StrongChannels final : public ChannelPicker {
 public:
  explicit StrongChannels(double removed) : removed_(removed) {}

  std::vector<uint16_t> Pick(const HeadView& head) const override {
    const size_t size = head.shape().key_size;
    const std::vector<float> keys = SquareSums(head.Keys(head.all()));
    const std::vector<float> queries = SquareSums(head.NewestQueries(needs.queries));
    std::vector<float> energies(size);
    for (size_t c = 0; c < queries.size(); ++c) energies[c % size] += queries[c] * keys[c % size];
    std::vector<uint16_t> channels(size);
    std::iota(channels.begin(), channels.end(), 0);
    std::ranges::stable_sort(channels, std::greater(), [&](size_t c) { return energies[c]; });
    channels.resize(size - static_cast<size_t>(static_cast<double>(size) * removed_));
    std::ranges::sort(channels);
    return channels;
  }

 private:
  double removed_;
};

Method MakeThink(Arguments& arguments) {
  const double removed = arguments.Number(
      {"key_channel_compression_ratio", "The fraction of key channels to remove.", 0.5, 0.0}, 0, kHighestRatio);
  const size_t window =
      arguments.Count({"window_size", "Newest tokens whose queries judge the channels.", 32}, 1, 4096);
  return {.scorer = std::make_shared<Recency>(),
          .channels = Needing<StrongChannels>({.queries = window}, removed),
          .schedule = {.is_one_shot = true, .default_ratio = 0, .has_own_rule = true, .takes_size = false}};
}

}  // namespace

MethodSpec ThinkSpec() {
  return {"ThinK", "Removes the weakest channels of the prompt's keys, and no entry.", "2407.21018", MakeThink};
}

}  // namespace kvsift
