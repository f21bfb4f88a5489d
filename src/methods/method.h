#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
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

/// A budget of all or nothing: a streaming head keeps only its protected entries, and any other keeps all.
class Gate {
 public:
  struct Verdict {
    float laziness = 0;    // To reach a size, the laziest stream first.
    bool streams = false;  // By the method's own rule.
  };

  virtual ~Gate() = default;
  /// Writes one verdict per head of a layer. `has_size`: the user asked for a ratio or a budget.
  virtual void Judge(std::span<const Ranking> heads, bool has_size, std::span<Verdict> verdicts) const = 0;

  bool by_layer = false;     // A layer's heads stream together.
  size_t least_entries = 0;  // No verdict is given on this many entries or fewer.
};

/// Picks a head's survivors.
class Selector {
 public:
  virtual ~Selector() = default;
  /// The slots that stay, ascending: the protected ones, and others up to `count`. `ratio` is what `count` came from.
  virtual std::vector<uint32_t> Select(const Ranking& ranking, size_t count, std::optional<double> ratio) const = 0;
};

/// What becomes of the entries that do not stay.
using Fate = std::vector<Merge> (*)(const Ranking& ranking, std::span<const uint32_t> kept);

/// The heads whose scores for a token are averaged, so that they keep the same tokens.
enum class Sharing : uint8_t { kHead, kLayer, kModel };

/// What happens while decoding, unless there is a budget: a budget always holds.
enum class DecodeRule : uint8_t {
  kAppend,
  kHoldRatio,  // The ratio applies to all tokens seen.
  kRepeat,     // The ratio applies to the entries held, after each step.
  kSlide,      // Streaming heads stay at their size.
  kPeriodic,   // Every `period` passes, cut to `target`.
};

/// When a method runs, and how hard where the user does not say.
struct Schedule {
  DecodeRule decode = DecodeRule::kAppend;
  size_t period = 0;
  size_t target = 0;
  bool waits_for_decode = false;  // It does its work after the prompt.
  /// Above 0, the question's queries choose what stays. With no question, this many last tokens stand in.
  size_t question_tokens = 0;
  bool fills_first = false;  // A question's pass keeps all it may from the start, rather than a growing share.
  bool is_one_shot = false;
  size_t default_chunk = 0;
  double default_ratio = 0.5;
  std::optional<double> own_ratio;  // Given as a parameter, in place of a size flag.
};

/// A method's parts. A wrapper takes its inner method and replaces some.
struct Method {
  std::shared_ptr<const Scorer> scorer;         // Null keeps everything.
  std::shared_ptr<const Scorer> decode_scorer;  // Takes over while decoding, and then nothing is merged.
  Sharing sharing = Sharing::kHead;
  std::shared_ptr<const Budget> budget;  // Null gives every head the same count.
  std::shared_ptr<const Gate> gate;
  std::shared_ptr<const Selector> selector;  // Null takes the top scores.
  Fate fate = nullptr;                       // Null drops.
  Schedule schedule;

  size_t query_window = 0;  // How many of the newest queries it reads.
  bool needs_mass = false;
  bool scores_once = false;  // Re-rotation would change its scores, so each entry keeps its first.
  bool renumbers = false;    // Survivors take consecutive positions.

  size_t sinks = 0;         // The sequence's first tokens, which are protected.
  size_t recent = 0;        // Its newest tokens, which are protected.
  double recent_share = 0;  // Or this share of the count kept, if that is more.
  Rounding rounding = Rounding::kFloor;
  std::vector<size_t> skip_layers;
  size_t prune_after = 0;  // Nothing goes while the heads have fewer entries than this.
};

}  // namespace kvsift
