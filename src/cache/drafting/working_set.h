#pragma once
#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cache/evicting/evicting_cache.h"

namespace kvsift {

/// How the attention of exact passes scores entries.
struct RecallRules {
  size_t sinks;     // The first tokens always stay,
  size_t recent;    // and so do the newest.
  float decay;      // What is left of a score after a pass.
  float spread;     // The share of an entry's weight that those after it get, since a head that copies moves right.
  size_t interval;  // Where drafts are not verified, the most tokens between exact passes.
  bool is_verified = false;
};

/// Fills a cache's heads with copies of the full cache's entries that drafts attend to most. The chosen ones are the
/// first slots of each head, in any order, and the tokens since then follow. They can go at any time.
class WorkingSet {
 public:
  /// Whether a pass has chosen since any slot was left blank.
  bool is_chosen() const { return !heads_.empty() && std::ranges::all_of(heads_, &Head::is_chosen); }
  /// The tokens before that pass.
  size_t chosen_at() const { return chosen_at_; }

  /// Counts the tokens since the last pass among the chosen.
  void Absorb(const EvictingCache& cache);
  /// Drops the lowest scores until the heads have at most `entries` chosen on average.
  void Shrink(EvictingCache& cache, size_t entries, const ParallelFor& parallel);
  /// Gives them that many, for which they compete by the last pass's attention. The next pass must fill the blanks.
  /// The newest `recent` tokens before it stay, or as many as the rules say.
  /// `staged_room` is set if the devices will choose, and is the entries that may follow the chosen there.
  void Grow(EvictingCache& cache, const RecallRules& rules, size_t entries, size_t recent,
            std::optional<size_t> staged_room, const ParallelFor& parallel);

  /// During that pass: shows a block, which starts at token `first`, with the highest weight that each entry drew.
  /// Each head's come in order, and its tail last. The winners are copied at once, while they are in memory.
  void Offer(const EvictingCache& cache, HeadId id, const PagedHead& block, size_t first,
             std::span<const float> weights);
  /// The pass's own `tokens` end the tail.
  void OfferTail(const EvictingCache& cache, HeadId id, const PagedHead& tail, size_t first, size_t tokens);

  /// A device chooses a whole head at once. It starts from the entries chosen before, whose scores have decayed.
  struct Choice {
    std::vector<int32_t> tokens;
    std::vector<float> scores;
  };
  const Choice& Earlier(HeadId id) const { return heads_[id.index].earlier; }
  const RecallRules& rules() const { return rules_; }
  /// What a token gets on top of its score, which is at most 1.
  float Protection(size_t token) const { return Priority(token, 0); }
  /// What is left of a weight that is spread, at each further entry.
  float Fade() const;
  /// Notes what the device has put in a head's slots. The first token had the position `origin`.
  void Take(const EvictingCache& cache, HeadId id, std::span<const int32_t> tokens, std::span<const float> scores,
            int32_t origin);

 private:
  /// Counts scores by quarters of a binary order of magnitude, from 1 down.
  using Histogram = std::array<uint32_t, 96>;

  struct Head {
    std::vector<float> scores;  // By slot.
    Histogram histogram{};      // Of all that the last pass offered.
    bool is_chosen = false;
    // During a pass.
    std::vector<std::pair<uint32_t, uint32_t>> residents;  // Tokens and slots, the latest token first.
    std::vector<std::pair<float, uint32_t>> weakest;       // A heap of priorities, which may since have risen.
    float carried = 0;
    float floor = 0;  // An entry below it takes only a blank.
    Choice earlier = {};
  };

  std::vector<size_t> Shares(const EvictingCache& cache, size_t entries, std::span<const Histogram> histograms) const;
  void Trim(EvictingCache& cache, size_t layer, std::span<const size_t> shares);
  void TrimAll(EvictingCache& cache, std::span<const size_t> shares, const ParallelFor& parallel);
  void Blank(EvictingCache& cache, size_t layer, size_t entries, size_t room);
  float Priority(size_t token, float score) const;
  void OpenHead(const PagedHead& pages, Head& head) const;
  /// The slot of the lowest priority, if that is below `priority`, which it then takes.
  std::optional<uint32_t> Displace(const PagedHead& pages, Head& head, float priority) const;

  RecallRules rules_{};
  size_t tokens_ = 0;
  size_t chosen_at_ = 0;
  std::vector<Head> heads_;
};

}  // namespace kvsift
