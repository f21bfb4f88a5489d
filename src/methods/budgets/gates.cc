#include "methods/budgets/gates.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace kvsift {

void GateState::Update(const Gate& gate, const KvCache& cache, std::span<const Ranking> heads, size_t keep,
                       bool may_judge, const ParallelFor& parallel) {
  streams_.resize(heads.size());
  const auto is_too_large = [&] {
    size_t total = 0;
    for (size_t i = 0; i < heads.size(); ++i) total += streams_[i] ? heads[i].protected_count : heads[i].head.size();
    return DivideUp(total, heads.size()) > keep;
  };
  const bool judges = may_judge && !is_judged_ && cache.longest_head() > gate.least_entries;
  if (!judges && !is_too_large()) return;

  std::vector<Gate::Verdict> verdicts(heads.size());
  parallel(cache.shape().layers.size(), [&](size_t layer) {
    gate.Judge(LayerOf(heads, cache, layer), keep != kKeepAll, LayerOf(std::span(verdicts), cache, layer));
  });
  if (judges) {
    is_judged_ = true;
    for (size_t i = 0; i < heads.size(); ++i) streams_[i] = streams_[i] || verdicts[i].streams;
  }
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

}  // namespace kvsift
