// When the cache is cut while tokens are generated.
#include <algorithm>

#include "methods/scorers/recency.h"
#include "session/sequence.h"

namespace kvsift {
namespace {

class NoPlaces final : public Budget {
 public:
  void Allot(std::span<const Ranking> /*heads*/, const Cut& /*cut*/, std::span<size_t> counts) const override {
    std::ranges::fill(counts, 0);
  }
};

}  // namespace

bool Sequence::AwaitsVerdict() const {
  return policy_.method.gate && policy_.method.schedule.waits_for_decode && !gates_.is_judged();
}

std::optional<size_t> Sequence::KeepWhileDecoding() const {
  if (policy_.budget) return policy_.budget;
  if (AwaitsVerdict()) return policy_.KeepByRatio(tokens_.size()).value_or(kKeepAll);
  if (policy_.decode_rule() == DecodeRule::kSlide) return kKeepAll;
  if (policy_.decode_rule() == DecodeRule::kHoldRatio) return policy_.KeepByRatio(tokens_.size());
  return std::nullopt;
}

void Sequence::Step(Token token, const std::stop_token& stop) {
  const Method& method = policy_.method;
  const DecodeRule rule = policy_.decode_rule();
  Forward({&token, 1}, policy_.budget || rule != DecodeRule::kAppend || AwaitsVerdict(), stop);
  if (rule == DecodeRule::kPeriodic) {
    CountPeriodicPass(1, stop);
  } else if (rule == DecodeRule::kRepeat && policy_.ratio) {
    CutTo(KeptCount(MeanScoredEntries(method), *policy_.ratio, method.rounding), Moment::kDecoding, stop);
  } else if (const std::optional<size_t> keep = KeepWhileDecoding()) {
    const size_t interval =
        policy_.budget ? policy_.interval : policy_.IntervalFor(*keep == kKeepAll ? method.recent : *keep);
    if (++passes_since_cut_ >= interval || AwaitsVerdict() || IsFull()) CutTo(*keep, Moment::kDecoding, stop);
  }
}

void Sequence::CountQuestion(size_t tokens, const std::stop_token& stop) {
  if (policy_.decode_rule() == DecodeRule::kPeriodic) CountPeriodicPass(tokens, stop);
  if (policy_.decode_rule() == DecodeRule::kSlide && policy_.method.schedule.has_own_rule)
    CutTo(kKeepAll, Moment::kDecoding, stop);
}

void Sequence::CountPeriodicPass(size_t tokens, const std::stop_token& stop) {
  const Method& method = policy_.method.At(Moment::kDecoding);
  const Schedule& schedule = method.schedule;
  const size_t target = schedule.target_ratio
                            ? std::max<size_t>(1, KeptCount(tokens_.size(), *schedule.target_ratio, method.rounding))
                            : schedule.target;
  const bool is_due = ++passes_since_cut_ >= schedule.period && (!schedule.waits_for_target || MeanEntries() > target);
  if (is_due || tokens >= target) CutTo(target, Moment::kDecoding, stop);
}

void Sequence::Settle(const std::stop_token& stop) {
  if (passes_since_cut_ == 0) return;
  if (const std::optional<size_t> keep = KeepWhileDecoding()) CutTo(*keep, Moment::kDecoding, stop);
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
  cache_.ResizeWindows(0, 0);
  DropLogs();
  pinned_ = {{0, tokens_.size() + question}};
}

}  // namespace kvsift
