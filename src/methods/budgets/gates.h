#pragma once
#include <cstddef>
#include <span>
#include <vector>

#include "methods/cut.h"
#include "methods/method.h"

namespace kvsift {

/// Which heads of a sequence stream. A head that has lost its past stays streaming.
class GateState {
 public:
  /// Applies the gate's own rule once per prompt, and makes more heads stream until the cut's size is reached.
  void Update(const Method& method, const EvictingCache& cache, std::span<const Ranking> heads, const Cut& cut,
              const ParallelFor& parallel);

  bool is_judged() const { return is_judged_; }
  bool Streams(size_t head_index) const { return head_index < streams_.size() && streams_[head_index]; }

  void Save(SectionWriter& out) const;
  void Load(const SectionReader& in, size_t heads);

 private:
  std::vector<bool> streams_;
  bool is_judged_ = false;
};

}  // namespace kvsift
