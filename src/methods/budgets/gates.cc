#include "methods/budgets/gates.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace kvsift {

void GateState::Update(const Method& method, const EvictingCache& cache, std::span<const Ranking> heads, const Cut& cut,
                       const ParallelFor& parallel) {
  const Gate& gate = *method.gate;
  streams_.resize(heads.size());
  const auto is_too_large = [&] {
    size_t total = 0;
    for (size_t i = 0; i < heads.size(); ++i) total += streams_[i] ? heads[i].protected_count : heads[i].head.size();
    return DivideUp(total, heads.size()) > cut.keep;
  };
  const bool is_due = !is_judged_ && (cut.moment == Moment::kDecoding || !method.schedule.waits_for_decode);
  const bool judges = is_due && cache.longest_head() > gate.least_entries;
  // A prompt too short to judge stays whole: just past the window, every layer would look lazy.
  is_judged_ = is_judged_ || judges || (is_due && cut.moment != Moment::kChunk);
  const bool can_shrink =
      std::ranges::any_of(heads, [](const Ranking& one) { return one.protected_count < one.head.size(); });
  if (!judges && !(can_shrink && is_too_large())) return;

  std::vector<Gate::Verdict> verdicts(heads.size());
  parallel(cache.shape().layers.size(), [&](size_t layer) {
    gate.Judge(LayerOf(heads, cache, layer), cut.ratio || cut.keep != kKeepAll,
               LayerOf(std::span(verdicts), cache, layer));
  });
  for (size_t i = 0; judges && i < heads.size(); ++i) streams_[i] = streams_[i] || verdicts[i].streams;
  if (!can_shrink) return;
  std::vector<size_t> order(heads.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return verdicts[i].laziness; });
  // A layer's heads are equally lazy, so they stand together and its first head speaks for them.
  for (const size_t i : order) {
    const bool follows_its_layer = gate.by_layer && heads[i].head.head() > 0;
    if (!follows_its_layer && !is_too_large()) break;
    streams_[i] = true;
  }
}

void GateState::Save(SectionWriter& out) const {
  out.Array("gates.streams", std::vector<uint8_t>(streams_.begin(), streams_.end()));
  out.Number("gates.are_judged", is_judged_ ? 1 : 0);
}

void GateState::Load(const SectionReader& in, size_t heads) {
  const std::vector<uint8_t> streams = in.Array<uint8_t>("gates.streams");
  RequireSound(streams.empty() || streams.size() == heads, "the gates' count");
  streams_.assign(streams.begin(), streams.end());
  is_judged_ = in.Number("gates.are_judged", 1) == 1;
}

}  // namespace kvsift
