#include <algorithm>
#include <numeric>

#include "methods/algebra.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

constexpr size_t kSketchColumns = 20;

struct CurParams {
  size_t sinks;
  std::string blend;
  bool is_local;
  size_t window;
  bool sketches;
  size_t seed;
};

void DivideBySum(std::span<float> values) {
  const double sum = std::reduce(values.begin(), values.end(), 0.0);
  for (float& value : values) value = sum > 0 ? static_cast<float>(value / sum) : 0;
}

class Cur final : public Scorer {
 public:
  explicit Cur(CurParams params) : params_(std::move(params)) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    const std::vector<float> keys = Shares(head.Keys(head.all()), head.layer());
    const std::vector<float> values = Shares(head.Values(head.all()), head.layer());
    if (params_.blend == "kv_product") {
      std::ranges::transform(keys, values, scores.begin(), std::multiplies());
    } else if (params_.blend == "kv_avg") {
      std::ranges::transform(keys, values, scores.begin(), std::plus());
    } else {
      std::ranges::copy(params_.blend == "key" ? keys : values, scores.begin());
    }
    DivideBySum(scores);
  }

 private:
  std::vector<float> Shares(Matrix rows, size_t layer) const {
    if (params_.sketches) rows = rows * GaussianSketch(rows.columns(), kSketchColumns, params_.seed, layer, 0);
    std::vector<float> shares(rows.rows());
    for (size_t row = 0; row < rows.rows(); ++row) shares[row] = Dot(rows[row], rows[row]);
    for (size_t first = 0; params_.is_local && first < shares.size(); first += params_.window) {
      DivideBySum(std::span(shares).subspan(first, std::min(params_.window, shares.size() - first)));
    }
    return shares;
  }

  CurParams params_;
};

Method MakeCur(Arguments& arguments) {
  const CurParams params{arguments.Count({"num_sinks", "First tokens that always stay.", 4}),
                         arguments.Choice({"leverage_type", "How a key's share and its value's combine.", "kv_product"},
                                          {"kv_product", "kv_avg", "key", "value"}),
                         arguments.Flag({"use_local_approximation", "Take shares within windows.", true}),
                         arguments.Count({"local_window_size", "Entries in such a window.", 16}, 1),
                         arguments.Flag({"use_random_leverage", "First project onto 20 random directions.", false}),
                         arguments.Count({"seed", "Another seed draws other directions.", 0})};
  return {.scorer = std::make_shared<Cur>(params), .protection = {params.sinks}};
}

}  // namespace

MethodSpec CurSpec() {
  return {"CUR", "Keeps the entries whose key and value are long beside their neighbours'.", "2509.15038", MakeCur};
}

}  // namespace kvsift
