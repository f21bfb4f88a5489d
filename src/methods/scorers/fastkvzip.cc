#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "methods/algebra.h"
#include "methods/budgets/competition.h"
#include "methods/files/linear_map.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

/// From this length on, the window has a fixed size.
constexpr size_t kLongText = 32000;

/// A small attention in which a token's key competes with some learned ones for the token's own queries.
class LayerGate {
 public:
  LayerGate(const TensorFile& file, const std::string& name, const LayerShape& shape)
      : size_(file.Length(name + ".q_norm.weight", 0)),
        group_(shape.group),
        rivals_(file.Length(name + ".k_base", 2)),
        queries_(file, name + ".q_proj", shape.input_size, shape.query_heads() * size_),
        keys_(file, name + ".k_proj", shape.input_size, shape.kv_heads * size_, /*has_bias=*/false),
        query_gains_(file.Read(name + ".q_norm.weight", {size_})),
        key_gains_(file.Read(name + ".k_norm.weight", {size_})),
        rival_keys_(shape.kv_heads * rivals_, size_, file.Read(name + ".k_base", {shape.kv_heads, 1, rivals_, size_})),
        offsets_(file.Read(name + ".b", {shape.kv_heads, 1, shape.group})) {}

  HeadFloats Scores(std::span<const HeadView> heads, const Matrix& inputs) const {
    Matrix queries = queries_(inputs);
    Matrix keys = keys_(inputs);
    HeadFloats scores(heads.size(), std::vector<float>(inputs.rows()));
    for (size_t i = 0; i < heads.size(); ++i) {
      const size_t head = heads[i].head();
      for (size_t row = 0; row < inputs.rows(); ++row) {
        const std::span<float> key = Normalized(keys[row], head, key_gains_);
        for (size_t member = head * group_; member < (head + 1) * group_; ++member) {
          scores[i][row] +=
              OwnWeight(Normalized(queries[row], member, query_gains_), key, member) / static_cast<float>(group_);
        }
      }
    }
    return scores;
  }

 private:
  std::span<float> Normalized(std::span<float> row, size_t index, const std::vector<float>& gains) const {
    const std::span<float> part = row.subspan(index * size_, size_);
    const float inverse = 1 / std::sqrt(Dot(part, part) / static_cast<float>(size_) + 1e-6F);
    for (size_t c = 0; c < size_; ++c) part[c] *= inverse * gains[c];
    return part;
  }

  float OwnWeight(std::span<const float> query, std::span<const float> key, size_t query_head) const {
    const float scale = 1 / std::sqrt(static_cast<float>(size_));
    const float own = Dot(key, query) * scale + offsets_[query_head];
    float total = 1;
    for (size_t rival = 0; rival < rivals_; ++rival) {
      total += std::exp(Dot(rival_keys_[query_head / group_ * rivals_ + rival], query) * scale - own);
    }
    return 1 / total;
  }

  size_t size_;
  size_t group_;
  size_t rivals_;
  LinearMap queries_;
  LinearMap keys_;
  std::vector<float> query_gains_;
  std::vector<float> key_gains_;
  Matrix rival_keys_;
  std::vector<float> offsets_;
};

class Gates final : public Recorder {
 public:
  Gates(const std::string& path, const ModelFacts* model) {
    key = "fastkvzip " + path;
    reads_inputs = true;
    if (model == nullptr) return;
    const TensorFile file(path);
    for (const LayerShape& shape : model->layers) layers_.emplace_back(file, Cat(layers_.size()), shape);
    file.RequireNoneStartWith(Cat(layers_.size(), '.'));
  }

  HeadFloats Record(std::span<const HeadView> heads, TokenRange tokens) const override {
    return layers_[heads[0].layer()].Scores(heads, heads[0].Inputs(heads[0].SlotsOf(tokens)));
  }

 private:
  std::vector<LayerGate> layers_;
};

/// The gates' scores, but the top score for the newest tokens.
class GatedScores final : public Scorer {
 public:
  GatedScores(size_t window, double window_share) : window_(window), window_share_(window_share) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    KeepUnknown(head.Gathered(needs.recorders[0]->key), scores);
    const TokenRange text = head.tokens();
    const size_t window =
        text.size() < kLongText
            ? std::max<size_t>(1, static_cast<size_t>(static_cast<double>(text.size()) * window_share_))
            : window_;
    std::ranges::fill(scores.last(head.SlotsOf({SaturatingSub(text.end, window), text.end}).size()), 1.0F);
  }

 private:
  size_t window_;
  double window_share_;
};

Method MakeFastKvZip(Arguments& arguments) {
  const std::string path = arguments.SideFilePath("The authors' gates, saved as safetensors.");
  Method method{.budget = KvZipBudget(arguments)};
  method.protection.sinks = arguments.Count({"n_sink", "First tokens that always stay.", 4});
  const size_t window = arguments.Count({"window_size", "Newest tokens that get the top score, from 32,000 on.", 4096});
  const double share = arguments.Number({"window_ratio", "The share of a shorter text that does.", 0.02}, 0, 1);
  arguments.RequireInputs();
  method.scorer =
      Needing<GatedScores>({.recorders = {std::make_shared<Gates>(path, arguments.model())}}, window, share);
  return method;
}

}  // namespace

MethodSpec FastKvZipSpec() {
  return {"FastKVzip", "Predicts KVzip's score from each token's hidden state, by trained gates.", "2601.17668",
          MakeFastKvZip};
}

}  // namespace kvsift
