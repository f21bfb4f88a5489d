#pragma once
#include <cstddef>
#include <optional>
#include <vector>

#include "base/parallel.h"
#include "cache/kv_cache.h"
#include "methods/budgets/gates.h"
#include "methods/method.h"

namespace kvsift {

/// The tokens [begin, end) of a sequence.
struct TokenRange {
  size_t begin;
  size_t end;
};

/// What the session asks of one compression.
struct Cut {
  size_t keep = kKeepAll;          // Mean entries per head.
  std::vector<TokenRange> pinned;  // Protected beside what the method protects.
  std::optional<double> ratio;     // What `keep` came from.
  bool bounds_memory = false;      // The count is a promise, so it holds for skipped layers too.
  bool is_decoding = false;
};

/// Runs a method's parts over the cache and returns one edit per head.
std::vector<HeadEdit> Decide(const Method& method, const KvCache& cache, const Cut& cut, GateState& gates,
                             const ParallelFor& parallel);

}  // namespace kvsift
