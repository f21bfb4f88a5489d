#include <cmath>
#include <numbers>

#include "base/strings.h"
#include "methods/files/linear_map.h"
#include "methods/registry.h"
#include "methods/scorers/gathered.h"

namespace kvsift {
namespace {

/// One linear map, or two with GELU between them.
using Network = std::vector<LinearMap>;

std::vector<Network> Load(const std::string& path, const ModelFacts& model) {
  const TensorFile file(path);
  std::vector<Network> networks;
  for (const LayerShape& shape : model.layers) {
    const std::string name = Cat("layers.", networks.size());
    if (file.Has(name + ".weight")) {
      networks.push_back({LinearMap(file, name, shape.input_size, shape.kv_heads)});
      continue;
    }
    const size_t hidden = file.Length(name + ".0.weight", 0);
    networks.push_back(
        {LinearMap(file, name + ".0", shape.input_size, hidden), LinearMap(file, name + ".2", hidden, shape.kv_heads)});
  }
  file.RequireNoneStartWith(Cat("layers.", networks.size(), '.'));
  return networks;
}

class Predictor final : public Recorder {
 public:
  explicit Predictor(std::vector<Network> networks) : networks_(std::move(networks)) { reads_inputs = true; }

  HeadFloats Record(std::span<const HeadView> heads, TokenRange tokens) const override {
    const Network& network = networks_[heads[0].layer()];
    Matrix rows = network[0](heads[0].Inputs(heads[0].SlotsOf(tokens)));
    if (network.size() > 1) {
      for (size_t row = 0; row < rows.rows(); ++row) {
        for (float& x : rows[row]) x *= (1 + std::erf(x / std::numbers::sqrt2_v<float>)) / 2;
      }
      rows = network[1](rows);
    }
    const Matrix by_head = rows.Transposed();
    HeadFloats scores;
    for (const HeadView& head : heads) scores.emplace_back(by_head[head.head()].begin(), by_head[head.head()].end());
    return scores;
  }

 private:
  std::vector<Network> networks_;
};

Method MakeKvZap(Arguments& arguments) {
  const std::string path = arguments.SideFilePath("The safetensors of a published KVzap model, linear or MLP.");
  arguments.RequireInputs();
  const auto predictor = std::make_shared<Predictor>(arguments.model() == nullptr ? std::vector<Network>()
                                                                                  : Load(path, *arguments.model()));
  predictor->key = "kvzap " + path;
  return {.scorer = Needing<GatheredScores>({.recorders = {predictor}}, predictor->key)};
}

}  // namespace

MethodSpec KvZapSpec() {
  return {"KVzap", "Predicts KVzip+'s score from each token's hidden state, by a trained network.", "2601.07891",
          MakeKvZap};
}

}  // namespace kvsift
