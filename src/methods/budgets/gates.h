#pragma once
#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "methods/method.h"

namespace kvsift {

/// In place of a count: no size was asked for.
inline constexpr size_t kKeepAll = std::numeric_limits<size_t>::max();

/// Which heads of a sequence stream. A head that has lost its past stays streaming.
class GateState {
 public:
  /// Applies the gate's own rule once, when `may_judge`, and makes more heads stream until the mean is at most `keep`.
  void Update(const Gate& gate, const KvCache& cache, std::span<const Ranking> heads, size_t keep, bool may_judge,
              const ParallelFor& parallel);

  bool is_judged() const { return is_judged_; }
  bool Streams(size_t head_index) const { return head_index < streams_.size() && streams_[head_index]; }

 private:
  std::vector<bool> streams_;
  bool is_judged_ = false;
};

}  // namespace kvsift
