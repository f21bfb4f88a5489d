// RegisterScorer: a user's function as a method.
#include <algorithm>
#include <cmath>
#include <limits>
#include <locale>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "kvsift/scorer.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

class UsersScorer final : public Scorer {
 public:
  explicit UsersScorer(CustomScorer spec) : spec_(std::move(spec)) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    if (head.size() == 0) return;
    const std::vector<float> given = spec_.score(CopyOf(head));
    if (given.size() != head.size()) {
      throw Error(Cat("the scorer ", spec_.name, " gave ", given.size(), " scores for ", head.size(), " entries."));
    }
    // Wrappers add and compare scores, and only the built-in selector knows what to do with NaN.
    std::ranges::transform(given, scores.begin(), [](float score) {
      return std::isnan(score) ? -kLargestScore : std::clamp(score, -kLargestScore, kLargestScore);
    });
  }

 private:
  /// Sums of these stay finite.
  static constexpr float kLargestScore = 1e30F;

  HeadData CopyOf(const HeadView& head) const {
    const LayerShape& shape = head.shape();
    HeadData data{head.layer(), head.head(), head.tokens_seen(), shape.key_size, shape.value_size, shape.group};
    data.parameters = spec_.parameters;
    for (size_t slot = 0; slot < head.size(); ++slot) {
      data.tokens.push_back(static_cast<int32_t>(head.source(slot)));
      data.positions.push_back(head.position(slot));
      if (spec_.reads_mass) data.mass.push_back(head.notes(slot).mass);
    }
    if (spec_.reads_keys) data.keys = head.Keys(head.all()).Packed();
    if (spec_.reads_values) data.values = head.Values(head.all()).Packed();
    if (spec_.reads_queries) {
      data.queries = head.Queries({head.size() - head.RecentQueries(spec_.window), head.size()}).Packed();
    }
    if (spec_.reads_attention) {
      data.attention.resize(head.size());
      head.RecentAttention({spec_.window}, data.attention);
    }
    return data;
  }

  CustomScorer spec_;
};

Method MakeCustom(CustomScorer spec, Arguments& arguments) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  for (auto& [name, value] : spec.parameters) {
    value = arguments.Number({name, "The scorer's own.", value}, -kLargest, kLargest);
  }
  Method method{.schedule = {.rounding = Rounding::kCeil}};
  Needs needs{.mass = spec.reads_mass ? MassOf::kAllQueries : MassOf::kNone};
  if (spec.reads_queries || spec.reads_attention) {
    needs.queries = spec.window =
        arguments.Count({"window", "Newest tokens whose queries are kept.", spec.window}, 1, 4096);
  }
  method.protection.sinks = arguments.Sinks(spec.sinks);
  method.protection.recent = arguments.Recent(spec.recent);
  // Not SkipLayers, whose default under Compat::kKvpress is none.
  method.protection.layers = arguments.Indices({"skip_layers", "Layers that a ratio leaves whole.", spec.skip_layers});
  method.scorer = Needing<UsersScorer>(needs, std::move(spec));
  return method;
}

bool IsIdentifier(const std::string& name) {
  const auto is_allowed = [](char letter) { return letter == '_' || std::isalnum(letter, std::locale::classic()); };
  return std::isalpha(name[0], std::locale::classic()) && std::ranges::all_of(name, is_allowed);
}

}  // namespace

void RegisterScorer(const CustomScorer& scorer) {
  if (!IsIdentifier(scorer.name)) {
    throw InputError(
        Cat("a scorer's name must be a letter and then letters, digits or _, got ", Quote(scorer.name), "."));
  }
  const auto fail = [&](const std::string& fault) {
    throw InputError(Cat("the scorer ", scorer.name, ' ', fault, '.'));
  };
  if (!scorer.score) fail("has no function");
  if (scorer.window < 1 || scorer.window > 4096) fail("needs a window from 1 to 4096");
  if (std::max(scorer.sinks, scorer.recent) > kMaxCount) fail("protects more than 2^30 tokens");
  const std::vector<std::string> taken = {"compression_ratio", "window", "sinks", "recent", "skip_layers"};
  for (const auto& [name, value] : scorer.parameters) {
    if (IsIdentifier(name) && name == Lowercase(name) && std::ranges::count(taken, name) == 0) continue;
    fail(Cat("cannot have the parameter ", Quote(name), ": it must be in lower case, and none of ", Join(taken, ", ")));
  }
  AddMethod(
      {scorer.name, scorer.summary, "", [scorer](Arguments& arguments) { return MakeCustom(scorer, arguments); }});
}

}  // namespace kvsift
