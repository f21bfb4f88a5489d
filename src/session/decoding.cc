// When the cache is cut while tokens are generated.
#include <algorithm>

#include "methods/scorers/recency.h"
#include "session/sequence.h"

namespace kvsift {
namespace {

class NoPlaces final : public Budget {
 public:
  void Allot(std::span<const Ranking> /*heads*/, size_t /*keep*/, std::span<size_t> counts) const override {
    std::ranges::fill(counts, 0);
  }
};

}  // namespace

std::optional<size_t> Sequence::KeepWhileDecoding() const {
  if (policy_.budget) return policy_.budget;
  const Method& method = policy_.method;
  if (method.gate && policy_.WaitsForDecode() && !gates_.is_judged()) {
    return policy_.KeepByRatio(tokens_.size()).value_or(kKeepAll);
  }
  if (method.schedule.decode == DecodeRule::kSlide) return kKeepAll;
  if (method.schedule.decode == DecodeRule::kHoldRatio) return policy_.KeepByRatio(tokens_.size());
  return std::nullopt;
}

void Sequence::Step(Token token, const std::stop_token& stop) {
  const Method& method = policy_.method;
  const DecodeRule rule = policy_.budget ? DecodeRule::kAppend : method.schedule.decode;
  const bool awaits_verdict = method.gate && method.schedule.waits_for_decode && !gates_.is_judged();
  Forward({&token, 1}, policy_.budget || rule != DecodeRule::kAppend || awaits_verdict, stop);
  if (rule == DecodeRule::kPeriodic) {
    CountPeriodicPass(1);
  } else if (rule == DecodeRule::kRepeat && policy_.ratio) {
    CutTo(KeptCount(MeanScoredEntries(), *policy_.ratio, method.rounding), Moment::kDecoding);
  } else if (const std::optional<size_t> keep = KeepWhileDecoding()) {
    const size_t interval =
        policy_.budget ? policy_.interval : policy_.IntervalFor(*keep == kKeepAll ? method.recent : *keep);
    if (++passes_since_cut_ >= interval || awaits_verdict || IsFull()) CutTo(*keep, Moment::kDecoding);
  }
}

void Sequence::CountPeriodicPass(size_t tokens) {
  const Schedule& schedule = policy_.method.schedule;
  if (policy_.budget || schedule.decode != DecodeRule::kPeriodic) return;
  if (++passes_since_cut_ >= schedule.period || tokens >= schedule.target) CutTo(schedule.target, Moment::kDecoding);
}

void Sequence::Settle() {
  if (passes_since_cut_ == 0) return;
  if (const std::optional<size_t> keep = KeepWhileDecoding()) CutTo(*keep, Moment::kDecoding);
}

void Sequence::ReserveForAnswer(size_t question) {
  if (!policy_.budget) {
    if (policy_.protects) pinned_.push_back({tokens_.size(), tokens_.size() + question});
    return;
  }
  const size_t asked = MeanEntries() + question;
  const size_t window = std::max(Excess(*policy_.budget + policy_.answer_room, asked), kMinAnswerWindow);
  policy_.chunk = 0;
  policy_.interval = std::min(policy_.IntervalFor(asked + window), window / 4);
  policy_.budget = asked + window - policy_.interval;
  // With no places to give, every head keeps just what is protected, however ragged the document left it.
  policy_.method = {.scorer = std::make_shared<Recency>(),
                    .budget = std::make_shared<NoPlaces>(),
                    .recent = window - policy_.interval};
  cache_.ResizeQueryWindow(0);
  pinned_ = {{0, tokens_.size() + question}};
}

}  // namespace kvsift
