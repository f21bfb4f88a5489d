#pragma once
#include <optional>
#include <vector>

#include "eval/quality/trial.h"
#include "runtime/stock_session.h"
#include "session/plan.h"

namespace kvsift {

/// A set-up, resolved for a model: a plan of kvsift's, `skim`, or else one of llama.cpp's own caches.
struct Contender {
  EvalSetup setup;
  std::optional<Plan> plan;
  CacheType stock_cache = CacheType::kF16;
  std::optional<Compression> skimming = {};  // Set, it has no plan.

  bool is_closed_book() const { return setup.method == kNoDocument; }
  /// Whether it makes its own prompt from a sample, where the others share one.
  bool has_own_prompt() const { return skimming || is_closed_book(); }
};

/// Every method at every size, the full cache first, with no two alike. Throws InputError.
std::vector<Compression> ListCompressions(const EvalOptions& options);
std::vector<Contender> ListContenders(const Model& model, const EvalOptions& options);

}  // namespace kvsift
