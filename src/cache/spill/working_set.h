#pragma once
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cache/token_cache.h"

namespace kvsift {

/// How the attention of exact passes scores entries.
struct RecallRules {
  size_t sinks;     // The first tokens always stay,
  size_t recent;    // and so do the newest.
  float decay;      // What is left of a score after a pass.
  float spread;     // The share of an entry's weight that those after it get, since a head that copies moves right.
  size_t interval;  // Where drafts are not verified, the most tokens between exact passes.
};

/// Chooses which spilled entries a cache also holds in memory. They fill the first slots of each head, in any order;
/// the entries that are not on disk yet follow. Exact passes never read the chosen ones, so they can go at any time.
class WorkingSet {
 public:
  /// Whether a pass has chosen since any slot was left blank.
  bool is_chosen() const { return is_chosen_; }

  /// Drops the lowest scores until the heads have `entries` chosen on average. They compete by the last pass's
  /// attention. If `grows`, a head below its share gets blank slots, and the next pass must choose.
  void Resize(TokenCache& cache, const RecallRules& rules, size_t entries, bool grows, const ParallelFor& parallel);
  void Clear(TokenCache& cache, const ParallelFor& parallel);

  /// During that pass: shows a block, which starts at token `first`, with the highest weight that each entry drew.
  /// The heads come in order, and each one's blocks too. The winners are copied at once, while they are in memory.
  void Offer(const TokenCache& cache, HeadId id, const PagedHead& block, size_t first, std::span<const float> weights);

 private:
  /// Counts scores by quarters of a binary order of magnitude, from 1 down.
  using Histogram = std::array<uint32_t, 96>;

  /// The head that is being offered to.
  struct Refill {
    std::vector<std::pair<uint32_t, uint32_t>> residents;  // Tokens and slots, the latest token first.
    std::vector<std::pair<float, uint32_t>> weakest;       // A heap of priorities, which may since have risen.
    float carried = 0;
  };

  std::vector<Histogram> HistogramsOfChosen(const TokenCache& cache) const;
  static std::vector<size_t> Shares(const TokenCache& cache, size_t entries, std::span<const Histogram> histograms);
  void Trim(TokenCache& cache, size_t layer, std::span<const size_t> shares);
  float Priority(size_t token, float score) const;
  void OpenHead(const PagedHead& head, std::span<float> scores);
  /// The slot of the lowest priority, if that is below `priority`, which it then takes.
  std::optional<uint32_t> Displace(const PagedHead& head, std::span<const float> scores, float priority);

  RecallRules rules_{};
  size_t tokens_ = 0;
  std::vector<std::vector<float>> scores_;  // By head and slot.
  std::vector<Histogram> histograms_;
  Refill refill_;
  bool is_chosen_ = false;
};

}  // namespace kvsift
