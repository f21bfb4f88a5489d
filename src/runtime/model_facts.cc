#include "runtime/model_facts.h"

#include <algorithm>
#include <array>
#include <memory>

#include "runtime/weight_file.h"

namespace kvsift {
namespace {

ChannelOrder OrderOf(const ModelFacts& facts, const std::string& architecture) {
  const auto keeps_halves = [](const Rope& rope) { return rope.pairs_are_halves || rope.frequencies.empty(); };
  if (!facts.has_unknown_rope && std::ranges::all_of(facts.ropes, keeps_halves)) return ChannelOrder::kSame;
  // Other models with adjacent pairs may have been trained that way, and the file does not say.
  constexpr std::array<std::string_view, 4> kReordered = {"llama", "granite", "mistral3", "smollm3"};
  return std::ranges::count(kReordered, architecture) > 0 ? ChannelOrder::kInterleaved : ChannelOrder::kUnknown;
}

}  // namespace

ModelFacts GatherFacts(const GraphSurvey& survey, const std::string& architecture, const std::string& path) {
  ModelFacts facts{.has_unknown_rope = survey.HasUnknownRope()};
  std::vector<std::string> output_names;
  for (const GraphLayer& layer : survey.layers()) {
    const bool slides = layer.shape.window > 0;
    (slides ? facts.bounded.sliding : facts.layers).push_back(layer.shape);
    if (layer.rope && survey.CanMoveKeys()) (slides ? facts.bounded.sliding_ropes : facts.ropes).push_back(*layer.rope);
    if (!slides && layer.output_weights != nullptr) output_names.emplace_back(layer.output_weights->name);
  }
  facts.channel_order = OrderOf(facts, architecture);
  if (output_names.size() == facts.layers.size()) {
    facts.output_weights = [output_names, layers = facts.layers,
                            file = std::make_shared<WeightFile>(path)](size_t layer) {
      return file->Read(output_names[layer], layers[layer].query_heads() * layers[layer].value_size);
    };
  }
  return facts;
}

}  // namespace kvsift
