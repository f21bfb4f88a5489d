#pragma once
#include <array>
#include <cstddef>
#include <span>

#include "kvsift/model.h"

namespace kvsift {

/// Learns from a sequence's rounds how long a draft should be. One more token is worth drafting while the time that
/// it is expected to save is more than it takes.
class DraftPace {
 public:
  /// Sorts a drafted token by its lead over the best other. The larger that is, the likelier it is accepted.
  static size_t KindOf(Token token, std::span<const float> logits);
  double Acceptance(size_t kind) const { return accepted_[kind] / judged_[kind]; }
  /// `survival` is the chance that all of the draft so far is accepted.
  bool GoesOn(double survival) const;

  void NoteVerdict(size_t kind, bool is_accepted);
  void NoteRound(size_t steps, double draft_seconds, size_t tokens, double seconds);

 private:
  static constexpr size_t kKinds = 6;

  // They start as four verdicts like those of a real model.
  std::array<double, kKinds> accepted_ = {2.2, 3.0, 3.5, 3.8, 3.9, 3.96};
  std::array<double, kKinds> judged_ = {4, 4, 4, 4, 4, 4};
  // Sums in which older rounds fade.
  double steps_ = 0;
  double draft_seconds_ = 0;
  double tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace kvsift
