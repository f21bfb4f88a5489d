#pragma once
#include "session/drafting/drafter.h"

namespace kvsift {

/// Takes one reply on by *rounds*: a draft, and then one pass that verifies it. Each uses the drafter that promises
/// most tokens a second, by the measured costs of passes and the verdicts so far.
class Rounds {
 public:
  Rounds(Sequence& sequence, Decoder& decoder);

  /// Plans the next, and returns whether it is likely to be quicker than steps. Sequences that step together share the
  /// weights already, so only one that `is_alone` drafts while it is all in memory. Allocates nothing.
  bool Pay(bool is_alone);
  /// Runs the one that was planned.
  Passes Run();
  /// At the end of the reply.
  void Finish();

 private:
  bool PlanRound(bool is_alone);
  void Consider(Drafter& drafter, const PassClock& clock, double margin);
  void ConsiderWorkingSet(const PassClock& clock);
  void ConsiderHelper(const PassClock& clock);
  /// Returns whether it is the best.
  bool ConsiderQuotation(const PassClock& clock, std::span<const Token> owed);
  /// The tokens a second from the best start of `match_`.
  double QuotationRate(const PassClock& clock) const;
  size_t Room() const;
  size_t MostBranches() const;
  void Quote(Draft& draft) const;
  /// What its round took, by the costs rather than the clock, which must have no say on a GPU.
  double SecondsOf(const Draft& draft) const;
  Passes Verify(Draft& draft);
  /// Draws the token after a node, and returns the node that has it, if that is being verified.
  std::optional<size_t> Judge(const Draft& draft, size_t node, size_t length, std::span<const float> logits);

  Sequence& sequence_;
  Decoder& decoder_;
  SelfDrafter self_;
  std::optional<ModelDrafter> model_;
  std::optional<MtpDrafter> mtp_;
  size_t tokens_to_retry_ = 0;  // Until the draft model or the MTP head is tried, whatever it promises.
  size_t steps_ = 0;            // Since the last round.
  double step_seconds_ = 0;
  // The plan.
  Drafter* drafter_ = nullptr;  // Null for a quotation, or for owed tokens alone.
  Lookup::Match match_;
  double rate_of_steps_ = 0;  // These two are in tokens a second.
  double rate_ = 0;
  bool must_draft_ = false;
};

}  // namespace kvsift
