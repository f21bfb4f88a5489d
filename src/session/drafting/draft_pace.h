#pragma once
#include <array>
#include <cstddef>
#include <span>

#include "kvsift/model.h"

namespace kvsift {

/// What an exact pass goes over, as multiples of the weights' bytes.
struct PassBytes {
  double streamed;
  double all;
};

/// Learns from a sequence's rounds how long a draft should be. One more token is worth drafting while the time that
/// it is expected to save is more than it takes.
///
/// The length of a pass changes its rounding, which can tip a close choice. So that a command gives the same text every
/// time, costs are reckoned from bytes, and the clock counts only where it shows that to be far out.
class DraftPace {
 public:
  /// Sorts a drafted token by its lead over the best other. The larger that is, the likelier it is accepted.
  static size_t KindOf(Token token, std::span<const float> logits);
  double Acceptance(size_t kind) const { return accepted_[kind] / judged_[kind]; }
  /// `survival` is the chance that all of the `steps` so far are accepted.
  bool GoesOn(size_t steps, double survival, PassBytes pass) const;

  void NoteVerdict(size_t kind, bool is_accepted);
  void NoteRound(size_t steps, size_t tokens, double draft_seconds, double pass_seconds);

 private:
  static constexpr size_t kKinds = 6;

  /// In draft steps. The disk works while the pass computes, but not quite all the time.
  double PassCost(PassBytes pass, double steps) const;

  // They start as four verdicts like those of a real model.
  std::array<double, kKinds> accepted_ = {2.2, 3.0, 3.5, 3.8, 3.9, 3.96};
  std::array<double, kKinds> judged_ = {4, 4, 4, 4, 4, 4};
  // Sums in which older rounds fade. The first three start with a usual round.
  double rounds_ = 1;
  double steps_ = 7;
  double tokens_ = 6;
  double timed_rounds_ = 0;
  double timed_steps_ = 0;
  double draft_seconds_ = 0;
  double pass_seconds_ = 0;
};

}  // namespace kvsift
