#pragma once
#include <cstddef>
#include <vector>

#include "base/parallel.h"
#include "cache/attention/paged_attention.h"

namespace kvsift {

struct RigOptions {
  LayerShape layer;
  CacheType type = CacheType::kF16;
  size_t tokens = 1;
  bool is_ragged = false;  // Each head is half as long as the one before, and their total is the same.
  bool is_moved = false;   // Every key has been given another position.
};

/// Runs attention alone, as a model's pass would. For one token, the cache is larger than a CPU's.
class AttentionRig {
 public:
  AttentionRig(const RigOptions& options, size_t threads, ParallelFor parallel);

  void Run();

  /// Those of one run. The bytes are of keys, values and their scales.
  size_t entries() const { return cache_.heads().entries(); }
  size_t bytes() const;
  size_t operations() const;

 private:
  RigOptions options_;
  size_t threads_;
  ParallelFor parallel_;
  TokenCache cache_;
  PagedAttention pass_;
  std::vector<float> queries_;
  std::vector<float> output_;
};

}  // namespace kvsift
