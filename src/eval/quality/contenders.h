#pragma once
#include <optional>
#include <vector>

#include "eval/quality/trial.h"
#include "runtime/stock_session.h"
#include "session/plan.h"

namespace kvsift {

/// A set-up, resolved for a model: a plan of kvsift's, or else one of llama.cpp's own caches.
struct Contender {
  EvalSetup setup;
  std::optional<Plan> plan;
  CacheType stock_cache = CacheType::kF16;
};

/// Every method at every size, the full cache first, with no two alike. Throws InputError.
std::vector<Compression> ListCompressions(const EvalOptions& options);
std::vector<Contender> ListContenders(const Model& model, const EvalOptions& options);

}  // namespace kvsift
