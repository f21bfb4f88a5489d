#include <algorithm>
#include <cmath>
#include <numeric>

#include "methods/budgets/apportion.h"
#include "methods/files/tensor_file.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

/// The table has one for each whole percentage from 1 to 99.
constexpr size_t kRatios = 99;

/// Rounds a layer's counts to whole numbers with the same sum, in floats as kvpress does.
void RoundTogether(std::span<double> counts) {
  float sum = 0;
  std::vector<std::pair<double, size_t>> fractions;
  for (size_t i = 0; i < counts.size(); ++i) {
    sum += static_cast<float>(counts[i]);
    fractions.emplace_back(std::floor(counts[i]) - counts[i], i);
    counts[i] = std::floor(counts[i]);
  }
  std::ranges::sort(fractions);
  double left = std::max<double>(std::nearbyint(sum), static_cast<double>(counts.size())) -
                std::reduce(counts.begin(), counts.end());
  for (const auto& [fraction, i] : fractions) counts[i] = std::max(1.0, counts[i] + (left-- > 0 ? 1 : 0));
}

class HeadTable final : public Budget {
 public:
  HeadTable(const std::string& path, const ModelFacts* model) {
    spans_model = true;
    if (model == nullptr) return;
    layers_ = model->layers.size();
    heads_ = std::ranges::max(model->layers, {}, &LayerShape::kv_heads).kv_heads;
    removed_ = ReadNumPyArray(path, {kRatios, layers_, heads_});
  }

  void Allot(std::span<const Ranking> heads, const Cut& cut, std::span<size_t> counts) const override {
    const size_t tokens = heads[0].head.tokens_seen();
    const auto row =
        static_cast<size_t>(std::clamp(std::nearbyint(100 * cut.Removed(tokens)), 1.0, double{kRatios})) - 1;
    std::vector<double> wanted(heads.size());
    for (size_t i = 0; i < heads.size(); ++i) {
      const HeadView& head = heads[i].head;
      wanted[i] = std::clamp(1 - removed_[(row * layers_ + head.layer()) * heads_ + head.head()], 0.0F, 1.0F) *
                  static_cast<float>(tokens);
      if (head.head() + 1 == head.shape().kv_heads)
        RoundTogether(std::span(wanted).subspan(i - head.head(), head.head() + 1));
    }
    Apportion(heads, wanted, cut, counts);
  }

 private:
  size_t layers_ = 0;
  size_t heads_ = 0;
  std::vector<float> removed_;
};

Method MakeLuKv(Arguments& arguments) {
  Method method = arguments.InnerRanking("press", "expectedattention(epsilon=0.02)");
  const std::string path = arguments.SideFilePath("The authors' table of ratios, in NumPy's .npy format.");
  method.budget = std::make_shared<HeadTable>(path, arguments.model());
  method.protection.sinks =
      std::max(method.protection.sinks, arguments.Count({"sink", "First tokens that always stay.", 4}));
  method.protection.recent =
      std::max(method.protection.recent, arguments.Count({"window", "Newest tokens that always stay.", 1}));
  return method;
}

}  // namespace

MethodSpec LuKvSpec() {
  return {"LUKV", "Gives each head the share of another method's entries that a profile found best.", "2602.08585",
          MakeLuKv};
}

}  // namespace kvsift
