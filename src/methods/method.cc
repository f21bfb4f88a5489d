#include "methods/method.h"

namespace kvsift {
namespace {

template <typename Signal>
void AddMissing(std::vector<Signal>& signals, const std::vector<Signal>& more) {
  for (const Signal& signal : more) {
    if (std::ranges::none_of(signals, [&](const Signal& known) { return known->key == signal->key; }))
      signals.push_back(signal);
  }
}

}  // namespace

bool Method::CutsLayersApart() const {
  return !gate && !channels && sharing != Sharing::kModel && !(budget && budget->spans_model) &&
         std::ranges::all_of(stages, &Method::CutsLayersApart);
}

bool Method::NarrowsKeys() const { return channels || std::ranges::any_of(stages, &Method::NarrowsKeys); }

bool Needs::Add(const Needs& more) {
  const bool is_served =
      !(first_scores && more.first_scores) && (mass == more.mass || std::min(mass, more.mass) == MassOf::kNone);
  queries = std::max(queries, more.queries);
  mass = std::max(mass, more.mass);
  first_scores = first_scores || more.first_scores;
  is_costly = is_costly || more.is_costly;
  AddMissing(recorders, more.recorders);
  AddMissing(replays, more.replays);
  return is_served;
}

bool Method::GatherNeeds() {
  needs = {};
  bool is_served = true;
  for (const Part* part : std::initializer_list<const Part*>{scorer.get(), decode_scorer.get(), gate.get(),
                                                             merge_policy.get(), channels.get()})
    is_served = (part == nullptr || needs.Add(part->needs)) && is_served;
  for (const Method& stage : stages) is_served = needs.Add(stage.needs) && is_served;
  return (!decode_stage || needs.Add(decode_stage->needs)) && is_served;
}

}  // namespace kvsift
