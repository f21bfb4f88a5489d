#pragma once
#include "runtime/engine.h"

namespace kvsift {

/// Foretells how long a pass over one cache takes, if `sharers` sequences each put as many tokens in it.
class PassClock {
 public:
  PassClock(const Engine& engine, const TokenCache& cache, bool attends_to_full, size_t sharers);

  double Seconds(double tokens) const;
  /// What one more token adds.
  double Marginal(double tokens) const { return Seconds(tokens + 1) - Seconds(tokens); }

  /// The tokens a second from rounds that end in such passes, with drafts of the best length up to `most`. Each drafted
  /// token takes `token_seconds`.
  double BestRate(double acceptance, double token_seconds, size_t most) const;

 private:
  PassCosts costs_;
  PassLoad load_;  // Of two tokens.
  double sharers_;
  bool is_hybrid_;
};

}  // namespace kvsift
