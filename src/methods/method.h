#pragma once
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/ratio.h"
#include "cache/drafting/working_set.h"
#include "cache/evicting/head_view.h"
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

/// One of the parts that a method is made of. Parts are called from several threads at once.
class Part {
 public:
  virtual ~Part() = default;

  Needs needs;
};

/// Makes a part that has these needs.
template <typename Kind, typename... Parameters>
std::shared_ptr<Kind> Needing(Needs needs, Parameters&&... parameters) {
  auto part = std::make_shared<Kind>(std::forward<Parameters>(parameters)...);
  part->needs = std::move(needs);
  return part;
}

/// Ranks the entries of a layer's heads, or of some of them. Layers are scored concurrently.
class LayerScorer : public Part {
 public:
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
class Gate : public Part {
 public:
  struct Verdict {
    float laziness = 0;    // To reach a size, the laziest stream first.
    bool streams = false;  // By the method's own rule.
  };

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

/// Decides what becomes of the entries that go.
class MergePolicy : public Part {
 public:
  /// Adds to an edit that keeps the slots `kept`.
  virtual void Settle(const Ranking& ranking, const Slots& kept, const Cut& cut, HeadEdit& edit) const = 0;

  bool adds_to_values = false;  // It sums where others average, so old rounding errors never fade.
};

/// Narrows the keys, in place of evicting.
class ChannelPicker : public Part {
 public:
  /// The channels, ascending, that a head's keys keep.
  virtual std::vector<uint16_t> Pick(const HeadView& head) const = 0;
};

/// The entries that stay whatever their scores.
struct Protection {
  size_t sinks = 0;                 // The sequence's first tokens.
  size_t recent = 0;                // Its newest tokens.
  double recent_share = 0;          // Or this share of the count kept, if that is more.
  std::vector<size_t> layers = {};  // Those that a ratio leaves whole.

  bool Skips(size_t layer) const { return std::ranges::count(layers, layer) > 0; }
};

/// Where the survivors are: at their own positions, or at consecutive ones.
enum class Positions : uint8_t { kOriginal, kCompact };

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
  Rounding rounding = Rounding::kFloor;
  size_t prune_after = 0;  // Nothing goes while the heads have fewer entries than this.
};

struct SkimRules {
  size_t room;  // In tokens, as is the next.
  size_t window;
  float cutoff;
};

/// A method's parts. A wrapper takes its inner method and replaces some.
struct Method {
  std::shared_ptr<const LayerScorer> scorer;         // Null keeps everything.
  std::shared_ptr<const LayerScorer> decode_scorer;  // Takes over while decoding, and then nothing is merged.
  Sharing sharing = Sharing::kHead;
  std::shared_ptr<const Budget> budget;  // Null gives every head the same count.
  std::shared_ptr<const Gate> gate;
  std::shared_ptr<const Selector> selector;         // Null takes the top scores.
  std::shared_ptr<const MergePolicy> merge_policy;  // Null drops.
  std::shared_ptr<const ChannelPicker> channels;
  std::shared_ptr<const Restoration> restoration;
  std::vector<Method> stages;                  // If any, they run in turn in place of the parts above.
  std::shared_ptr<const Method> decode_stage;  // Runs in place of all those while decoding.
  Schedule schedule;
  Protection protection;
  Positions positions = Positions::kOriginal;
  /// In place of a scorer: what is not in memory is on disk, and passes over that choose what is.
  std::optional<RecallRules> recall = {};
  /// In place of all else: it chooses a text's passages, and keeps all the entries of those.
  std::optional<SkimRules> skim = {};
  bool verifies = false;  // What it keeps only drafts, and every entry is on disk to verify against.
  Needs needs;            // Those of all the parts. BuildMethod gathers them.

  const Method& At(Moment moment) const { return moment == Moment::kDecoding && decode_stage ? *decode_stage : *this; }
  bool KeepsAllInMemory() const { return !scorer && !recall; }
  bool Spills() const { return recall || verifies; }
  bool Forgets() const { return scorer && !verifies; }
  bool HasOwnRule() const { return gate || schedule.has_own_rule; }
  bool Renumbers() const { return positions == Positions::kCompact; }
  bool StoresScores() const { return needs.first_scores && Renumbers(); }
  bool NarrowsKeys() const;
  /// Whether what a layer keeps depends on no other layer.
  bool CutsLayersApart() const;
  /// Whether it is one ranking of the entries, which a wrapper can build on.
  bool IsOneRanking() const { return scorer && !HasOwnRule() && stages.empty() && !decode_stage; }
  /// Returns false if two parts cannot be served at once.
  [[nodiscard]] bool GatherNeeds();
};

}  // namespace kvsift
