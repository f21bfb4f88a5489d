#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "methods/budgets/competition.h"
#include "methods/registry.h"
#include "methods/scorers/gathered.h"

namespace kvsift {
namespace {

using OutputWeights = std::function<Matrix(size_t layer)>;

/// The most attention that any query head gave each entry; with weights, the most that it moved the layer's output.
HeadFloats HighestInGroup(std::span<const HeadView> heads, TokenRange piece, std::span<Matrix> attention,
                          const OutputWeights& read_weights) {
  const Matrix weights = read_weights ? read_weights(heads[0].layer()) : Matrix();
  HeadFloats scores;
  for (size_t i = 0; i < heads.size(); ++i) {
    const Matrix norms = read_weights ? OutputNorms(heads[i], heads[i].SlotsOf(piece), weights, Norm) : Matrix();
    std::vector<float>& highest = scores.emplace_back(attention[i].columns());
    for (size_t member = 0; member < attention[i].rows(); ++member) {
      for (size_t slot = 0; slot < highest.size(); ++slot) {
        highest[slot] = std::max(highest[slot], attention[i][member][slot] * (read_weights ? norms[member][slot] : 1));
      }
    }
  }
  return scores;
}

/// kvpress drops the template's prefix first, since it is never replayed.
class UnpinnedPrefix final : public Scorer {
 public:
  explicit UnpinnedPrefix(std::string key) : key_(std::move(key)) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    const std::vector<float> gathered = head.Gathered(key_);
    KeepUnknown(gathered, scores);
    for (size_t slot = 0; slot < head.size() && std::isnan(gathered[slot]); ++slot) scores[slot] = 0;
  }

 private:
  std::string key_;
};

}  // namespace

Method MakeKvZip(Arguments& arguments) {
  Method method{.budget = KvZipBudget(arguments)};
  const size_t sinks = arguments.Count({"n_sink", "First tokens that always stay.", 4});
  const bool is_plus = arguments.Flag(
      {"kvzip_plus_normalization", "KVzip+: weigh attention by its effect on the layer's output.", false});
  const size_t piece = arguments.Count({"chunk_size", "The most tokens to repeat at once.", 2048}, 1);
  const Replay::Instructions instructions{
      arguments.Text({"instruction", "Asks for the first piece.", "Repeat the text above word for word."}),
      arguments.Text({"next_instruction", "Asks for a later one; the 8 tokens before it follow.",
                      "Repeat the text above word for word, from after:"})};
  if (is_plus) arguments.RequireInputs();
  const auto finish = [weights = is_plus ? arguments.OutputWeights() : OutputWeights()](auto heads, auto tokens,
                                                                                        auto attention) {
    return HighestInGroup(heads, tokens, attention, weights);
  };
  const std::string key =
      Cat("kvzip ", sinks, ' ', is_plus, ' ', piece, '\n', instructions.first, '\n', instructions.later);
  const auto replay = std::make_shared<Replay>(
      Replay{key, piece, instructions, sinks, is_plus ? QueryWeight::kOverInputNorm : QueryWeight::kOne, true, finish});
  if (arguments.is_kvpress()) {
    method.scorer = Needing<UnpinnedPrefix>({.replays = {replay}}, key);
  } else {
    method.scorer = Needing<GatheredScores>({.replays = {replay}}, key);
  }
  method.protection.sinks = sinks;
  return method;
}

MethodSpec KvZipSpec() {
  return {"KVzip", "Keeps what the model attends to when it is asked to repeat the text.", "2505.23416", MakeKvZip};
}

}  // namespace kvsift
