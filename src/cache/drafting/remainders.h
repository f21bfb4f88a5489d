#pragma once
#include <span>
#include <vector>

#include "cache/shape.h"

namespace kvsift {

/// What a working set leaves out, as one more entry for each query head: the share of its attention that went to those
/// entries in the latest exact passes, and their mean value. Without it, a draft would give that share to the others.
class Remainders {
 public:
  explicit Remainders(std::span<const LayerShape> layers);

  /// Lets a pass's `count` calls of Note for the query head take the place of some of the older ones.
  void Fade(size_t layer, size_t head, size_t count);
  /// One query's output over all the entries, and over the working set, which drew `share` of its attention.
  void Note(size_t layer, size_t head, const float* whole, const float* part, float share);
  /// Corrects an output over the working set.
  void AddTo(size_t layer, size_t head, float* part) const;

 private:
  struct Head {
    std::vector<float> sum;  // Of values times shares.
    float share = 0;
    float weight = 0;  // Of each query that is being noted. 0 before the first.
  };

  std::vector<std::vector<Head>> layers_;
};

}  // namespace kvsift
