#include <algorithm>
#include <tuple>

#include "methods/files/side_file.h"
#include "methods/registry.h"
#include "methods/scorers/recency.h"

namespace kvsift {
namespace {

class StreamingHeads final : public Gate {
 public:
  StreamingHeads(const PerHead<float>& gates, std::optional<double> share, double usual_share)
      : share_(share), usual_share_(usual_share) {
    std::vector<std::tuple<float, size_t, size_t>> order;
    for (size_t layer = 0; layer < gates.size(); ++layer) {
      ranks_.emplace_back(gates[layer].size());
      for (size_t head = 0; head < gates[layer].size(); ++head) {
        order.emplace_back(std::clamp(gates[layer][head], 0.0F, 1.0F), layer, head);
      }
    }
    std::ranges::sort(order);
    for (const auto& [gate, layer, head] : order) ranks_[layer][head] = static_cast<float>(heads_++);
  }

  void Judge(std::span<const Ranking> heads, bool has_size, std::span<Verdict> verdicts) const override {
    const double streaming = std::nearbyint(share_.value_or(has_size ? 0 : usual_share_) * static_cast<double>(heads_));
    for (size_t head = 0; head < heads.size(); ++head) {
      const float rank = ranks_[heads[head].head.layer()][head];
      verdicts[head] = {-rank, rank < streaming};
    }
  }

 private:
  std::optional<double> share_;
  double usual_share_;
  PerHead<float> ranks_;
  size_t heads_ = 0;
};

Method MakeDuoAttention(Arguments& arguments) {
  const bool is_kvpress = arguments.is_kvpress();
  const std::string path = arguments.SideFilePath();
  const auto share = arguments.OptionalNumber("head_compression_ratio",
                                              "Share of heads that stream; none is half, or what a size needs.", 0, 1);
  const PerHead<float> gates = arguments.model() == nullptr ? PerHead<float>() : LoadGates(path, *arguments.model());
  Method method{.scorer = std::make_shared<Recency>(),
                .gate = std::make_shared<StreamingHeads>(gates, share, is_kvpress ? 0 : 0.5)};
  method.protection.sinks =
      arguments.Count({"sink_size", "First tokens that a streaming head keeps.", kStreamingSinks});
  method.protection.recent =
      arguments.Count({"recent_size", "Newest tokens that a streaming head keeps.", kStreamingRecent}, 1);
  method.schedule = {.decode = arguments.Slide(), .default_chunk = is_kvpress ? 0U : 512U, .default_ratio = 0};
  return method;
}

}  // namespace

MethodSpec DuoAttentionSpec() {
  return {"DuoAttention", "Cuts the heads that calibration found not to look far back.", "2410.10819", MakeDuoAttention,
          ".json"};
}

}  // namespace kvsift
