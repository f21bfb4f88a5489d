#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/ratio.h"
#include "cache/head_view.h"
#include "methods/cut.h"
#include "methods/signals.h"

namespace kvsift {

/// One head's entries as candidates to stay.
struct Ranking {
  HeadView head;
  std::vector<float> scores;          // Higher means keep.
  std::vector<uint8_t> is_protected;  // Stays whatever its score.
  size_t protected_count = 0;
  std::vector<float> second_scores = {};  // For a selector that works in two stages.
};

/// Ranks the entries of a layer's heads, or of some of them. Layers are scored concurrently.
class LayerScorer {
 public:
  virtual ~LayerScorer() = default;
  /// Writes each ranking's scores, which have their size already.
  virtual void ScoreLayer(std::span<Ranking> heads, const Cut& cut) const = 0;
};

/// A LayerScorer that looks at each head alone.
class Scorer : public LayerScorer {
 public:
  /// Writes one score per slot. Higher means keep; among equals the later entry stays.
  virtual void Score(const HeadView& head, std::span<float> scores) const = 0;

  void ScoreLayer(std::span<Ranking> heads, const Cut& /*cut*/) const final {
    for (Ranking& ranking : heads) Score(ranking.head, ranking.scores);
  }
};

/// Decides how many entries each head of a layer keeps.
class Budget {
 public:
  virtual ~Budget() = default;
  /// Writes counts whose mean is at most `cut.keep`. A head's protected entries stay even if its count is lower.
  virtual void Allot(std::span<const Ranking> heads, const Cut& cut, std::span<size_t> counts) const = 0;

  bool spans_model = false;  // It is given the heads of all the layers at once, in order.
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
  /// The slots that stay, ascending: the protected ones, and others up to `count`.
  virtual std::vector<uint32_t> Select(const Ranking& ranking, size_t count, const Cut& cut) const = 0;
};

/// Adds to an edit, whose `kept` is set, what becomes of the other entries.
using Fate = std::function<void(const Ranking& ranking, const Cut& cut, HeadEdit& edit)>;

/// Picks the channels, ascending, that a head's keys keep.
using ChannelPicker = std::function<std::vector<uint16_t>(const HeadView& head)>;

/// The heads whose scores for a token are averaged, so that they keep the same tokens.
enum class Sharing : uint8_t { kHead, kLayer, kModel };

/// What happens while decoding, unless there is a budget: a budget always holds.
enum class DecodeRule : uint8_t {
  kAppend,
  kHoldRatio,  // The ratio applies to all tokens seen.
  kRepeat,     // The ratio applies to the entries held, after each step.
  kSlide,      // The method's own rule goes on applying.
  kPeriodic,   // Every `period` passes, cut to `target`.
};

/// When a method runs, and how hard where the user does not say.
struct Schedule {
  DecodeRule decode = DecodeRule::kAppend;
  size_t period = 0;
  size_t target = 0;
  std::optional<double> target_ratio;  // Of the tokens seen, in place of `target`.
  bool waits_for_target = false;       // Passes go on being counted while there is nothing to cut.
  bool waits_for_decode = false;       // It does its work after the prompt.
  /// Above 0, the question's queries choose what stays. With no question, this many last tokens stand in.
  size_t question_tokens = 0;
  bool fills_first = false;  // A question's pass keeps all it may from the start, rather than a growing share.
  bool is_one_shot = false;
  size_t default_chunk = 0;
  double default_ratio = 0.5;
  std::optional<double> own_ratio;  // Given as a parameter, in place of a size flag.
  bool has_own_rule = false;        // It cuts without being given a size, as every gate does.
  bool takes_size = true;
};

/// A method's parts. A wrapper takes its inner method and replaces some.
struct Method {
  std::shared_ptr<const LayerScorer> scorer;         // Null keeps everything.
  std::shared_ptr<const LayerScorer> decode_scorer;  // Takes over while decoding, and then nothing is merged.
  Sharing sharing = Sharing::kHead;
  std::shared_ptr<const Budget> budget;  // Null gives every head the same count.
  std::shared_ptr<const Gate> gate;
  std::shared_ptr<const Selector> selector;    // Null takes the top scores.
  Fate fate = nullptr;                         // Null drops.
  ChannelPicker channels;                      // Narrows the keys, in place of evicting.
  std::vector<Method> stages;                  // If any, they run in turn in place of the parts above.
  std::shared_ptr<const Method> decode_stage;  // Runs in place of all those while decoding.
  Schedule schedule;

  size_t query_window = 0;  // How many of the newest queries it reads.
  bool needs_mass = false;
  bool mass_of_last_queries = false;  // Only the last query of each pass after the first adds to it.
  std::vector<std::shared_ptr<const Recorder>> recorders;
  std::vector<std::shared_ptr<const Replay>> replays;
  std::shared_ptr<const Restoration> restoration;
  bool is_costly = false;       // A cut takes much longer than moving the entries.
  bool scores_once = false;     // Re-rotation would change its scores, so each entry keeps its first.
  bool adds_to_values = false;  // Its fate sums where others average, so old rounding errors never fade.
  bool renumbers = false;       // Survivors take consecutive positions.

  size_t sinks = 0;         // The sequence's first tokens, which are protected.
  size_t recent = 0;        // Its newest tokens, which are protected.
  double recent_share = 0;  // Or this share of the count kept, if that is more.
  Rounding rounding = Rounding::kFloor;
  std::vector<size_t> skip_layers;
  size_t prune_after = 0;  // Nothing goes while the heads have fewer entries than this.

  const Method& At(Moment moment) const { return moment == Moment::kDecoding && decode_stage ? *decode_stage : *this; }
  bool HasOwnRule() const { return gate || schedule.has_own_rule; }
  bool Skips(size_t layer) const;
  bool StoresScores() const { return scores_once && renumbers; }
  bool NarrowsKeys() const;
  /// Whether what a layer keeps depends on no other layer.
  bool CutsLayersApart() const;
  /// Whether it is one ranking of the entries, which a wrapper can build on.
  bool IsOneRanking() const { return scorer && !HasOwnRule() && stages.empty() && !decode_stage; }

  /// Makes the session collect what `part` needs too. Returns false, and changes nothing, if the two cannot be served
  /// at once.
  [[nodiscard]] bool AddSignalsOf(const Method& part);
};

}  // namespace kvsift
