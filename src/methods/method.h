#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/ratio.h"
#include "cache/head_view.h"

namespace kvsift {

/// One head's entries as candidates to stay.
struct Ranking {
  HeadView head;
  std::vector<float> scores;          // Higher means keep.
  std::vector<uint8_t> is_protected;  // Stays whatever its score.
  size_t protected_count = 0;
};

/// Ranks the entries of one head. Heads are scored concurrently.
class Scorer {
 public:
  virtual ~Scorer() = default;
  /// Writes one score per slot. Higher means keep; among equals the later entry stays.
  virtual void Score(const HeadView& head, std::span<float> scores) const = 0;
};

/// Decides how many entries each head of a layer keeps.
class Budget {
 public:
  virtual ~Budget() = default;
  /// Writes counts whose mean is at most `keep`. A head's protected entries stay even if its count is lower.
  virtual void Allot(std::span<const Ranking> heads, size_t keep, std::span<size_t> counts) const = 0;
};

/// A method's parts. A wrapper takes its inner method and replaces some.
struct Method {
  std::shared_ptr<const Scorer> scorer;  // Null keeps everything.
  std::shared_ptr<const Budget> budget;  // Null gives every head the same count.
  size_t query_window = 0;               // How many of the newest queries the scorer reads.
  size_t sinks = 0;                      // The sequence's first tokens, which are protected.
  size_t recent = 0;                     // Its newest tokens, which are protected.
  Rounding rounding = Rounding::kFloor;
  std::vector<size_t> skip_layers;
  size_t prune_after = 0;  // Nothing goes while the heads have fewer entries than this.
};

}  // namespace kvsift
