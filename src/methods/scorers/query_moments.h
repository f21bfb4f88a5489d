#pragma once
#include <cstddef>
#include <vector>

#include "methods/signals.h"

namespace kvsift {

/// How one query head's queries are spread before RoPE.
struct QueryStatistics {
  std::vector<float> mean;
  Matrix covariance;
};

/// Sums each query head's queries and their products, before RoPE and without the first `sinks` tokens'.
class QueryMoments final : public Recorder {
 public:
  QueryMoments(std::vector<Rope> ropes, size_t sinks);

  HeadFloats Record(std::span<const HeadView> heads, TokenRange tokens) const override;
  size_t Sums(const LayerShape& shape) const override;

  /// One for each query head of the group, from a head's sums. All zeros if no query was recorded.
  static std::vector<QueryStatistics> Statistics(std::span<const float> sums, const LayerShape& shape);

 private:
  std::vector<Rope> ropes_;
  size_t sinks_;
};

}  // namespace kvsift
