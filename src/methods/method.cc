#include "methods/method.h"

#include <algorithm>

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

bool Method::Skips(size_t layer) const { return std::ranges::count(skip_layers, layer) > 0; }

bool Method::CutsLayersApart() const {
  return !gate && !channels && sharing != Sharing::kModel && !(budget && budget->spans_model) &&
         std::ranges::all_of(stages, &Method::CutsLayersApart);
}

bool Method::NarrowsKeys() const { return channels || std::ranges::any_of(stages, &Method::NarrowsKeys); }

bool Method::AddSignalsOf(const Method& part) {
  if (needs_mass && part.needs_mass && mass_of_last_queries != part.mass_of_last_queries) return false;
  if (scores_once && part.scores_once) return false;
  query_window = std::max(query_window, part.query_window);
  needs_mass = needs_mass || part.needs_mass;
  mass_of_last_queries = mass_of_last_queries || part.mass_of_last_queries;
  scores_once = scores_once || part.scores_once;
  is_costly = is_costly || part.is_costly;
  AddMissing(recorders, part.recorders);
  AddMissing(replays, part.replays);
  return true;
}

}  // namespace kvsift
