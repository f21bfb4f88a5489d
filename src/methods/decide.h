#pragma once
#include <cstddef>
#include <vector>

#include "base/parallel.h"
#include "cache/kv_cache.h"
#include "methods/method.h"

namespace kvsift {

/// The tokens [begin, end) of a sequence.
struct TokenRange {
  size_t begin;
  size_t end;
};

/// What the session asks of one compression.
struct Cut {
  size_t keep;                     // Mean entries per head.
  std::vector<TokenRange> pinned;  // Protected beside what the method protects.
  bool bounds_memory = false;      // The count is a promise, so it holds for skipped layers too.
};

/// Runs a method's parts over the cache and returns one edit per head.
std::vector<HeadEdit> Decide(const Method& method, const KvCache& cache, const Cut& cut, const ParallelFor& parallel);

}  // namespace kvsift
