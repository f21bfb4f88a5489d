#pragma once
#include <array>
#include <cstddef>

#include "runtime/sampler.h"

namespace kvsift {

/// What a sequence's rounds have shown of one drafter. Its logits are taken to err by some unknown size, which the
/// verdicts reveal within a few tokens.
class DraftPace {
 public:
  /// `error` is that size at first, in logits; `acceptance` is the share of guesses that goes with it.
  DraftPace(double error, double acceptance);

  struct Chances {
    double token;
    double rival;
  };
  /// That each of a Sampler::Guess is right.
  Chances ChancesOf(size_t sureness) const;
  double acceptance() const { return accepted_ / judged_; }
  double steps_per_token() const { return steps_ / depth_; }
  /// The tokens a second that its latest rounds have given, or `forecast` if that is less.
  double RateAtMost(double forecast) const;

  void NoteVerdict(size_t sureness, bool is_accepted);
  /// Quotations let a draft get deeper than its steps.
  void NoteSteps(size_t steps, size_t depth);
  void NoteRound(size_t gained, double seconds);

 private:
  static constexpr double kFirstVerdicts = 12;

  std::array<double, 12> evidence_{};  // The logarithm of each size's likelihood.
  // Older rounds fade from these.
  double accepted_;
  double judged_ = kFirstVerdicts;
  double steps_ = 1;
  double depth_ = 1;
  double gained_ = 0;
  double seconds_ = 0;
};

}  // namespace kvsift
