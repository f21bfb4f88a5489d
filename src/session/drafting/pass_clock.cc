#include "session/drafting/pass_clock.h"

#include <cmath>

namespace kvsift {

PassClock::PassClock(const Engine& engine, const TokenCache& cache, bool attends_to_full, size_t sharers)
    : costs_(engine.costs()),
      load_(PassLoad::Of(cache, attends_to_full, 2)),
      sharers_(static_cast<double>(sharers)),
      is_hybrid_(engine.info().recurrent_bytes > 0) {
  if (!attends_to_full) load_.entry_bytes *= sharers_;
  // About every other pass chooses a working set.
  if (attends_to_full && cache.heads().is_open()) load_.offered = sharers_ * load_.products / 2;
}

double PassClock::Seconds(double tokens) const {
  PassLoad load = load_;
  load.generated = sharers_ * tokens - 1;
  load.products *= load.generated;
  return costs_.Seconds(load);
}

double PassClock::BestRate(double acceptance, double token_seconds, size_t most) const {
  double best = 0;
  double gained = 1;
  double survival = 1;
  for (size_t length = 1; length <= most; ++length) {
    // A hybrid runs the accepted tokens again after a rejected one.
    const double again = is_hybrid_ ? gained * (1 - survival * acceptance) : 0;
    gained += survival *= acceptance;
    const double tokens = 1 + static_cast<double>(length) + again;
    const double rate = gained / (static_cast<double>(length) * token_seconds + Seconds(tokens));
    if (rate < best) break;
    best = rate;
  }
  return best;
}

}  // namespace kvsift
