// When the cache is cut while tokens are generated.
#include <algorithm>
#include <array>

#include "kvsift/error.h"
#include "methods/scorers/recency.h"
#include "methods/stages.h"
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

void Sequence::Step(Token token, const std::stop_token& stop) { StepTogether(std::array{this}, {&token, 1}, stop); }

void Sequence::StepTogether(std::span<Sequence* const> sequences, std::span<const Token> tokens,
                            const std::stop_token& stop) {
  if (stop.stop_requested()) throw Cancelled();
  Engine& engine = sequences.front()->model_.engine();
  std::array<ForwardShare, kMaxPassSequences> shares{};
  size_t count = 0;
  size_t opened = 0;
  size_t spare_shares = engine.needs_equal_shares() ? 0 : engine.pass_sequences() - sequences.size();
  size_t spare_tokens = engine.micro_batch() - sequences.size();
  try {
    for (Sequence* sequence : sequences) {
      const Policy& policy = sequence->policy_;
      const Method& method = policy.method;
      const bool records = policy.budget || policy.decode_rule() != DecodeRule::kAppend || sequence->AwaitsVerdict();
      const bool has_mass = method.mass_of_last_queries ? !sequence->tokens_.empty() : method.needs_mass;
      sequence->RequireContextRoom(1);
      sequence->NextBatch(tokens.subspan(opened, 1), records);
      std::optional<ForwardShare> replay;
      if (spare_shares > 0 && spare_tokens > 0) replay = sequence->OpenReplayShare(spare_tokens);
      shares[count++] = sequence->OpenPass(tokens.subspan(opened, 1), {records, has_mass});
      ++opened;
      if (!replay) continue;
      shares[count++] = *replay;
      --spare_shares;
      spare_tokens -= replay->tokens.size();
    }
    engine.Forward(std::span(shares).first(count), stop);
  } catch (...) {
    for (Sequence* sequence : sequences) sequence->replaying_.reset();
    for (Sequence* sequence : sequences.first(opened)) sequence->UndoPass(1);
    throw;
  }
  try {
    for (Sequence* sequence : sequences) sequence->CloseReplayShare();
  } catch (...) {
    for (Sequence* sequence : sequences) sequence->replaying_.reset();
    throw;
  }
  for (Sequence* sequence : sequences) {
    sequence->CutAfterStep(stop);
    sequence->MakeRoom();
  }
}

void Sequence::CutAfterStep(const std::stop_token& stop) {
  const Method& method = policy_.method;
  const DecodeRule rule = policy_.decode_rule();
  if (rule == DecodeRule::kPeriodic) {
    CountPeriodicPass(1, stop);
  } else if (rule == DecodeRule::kRepeat && policy_.ratio) {
    CutTo(KeptCount(MeanScoredEntries(method), *policy_.ratio, method.rounding), Moment::kDecoding, stop);
  } else if (const std::optional<size_t> keep = KeepWhileDecoding()) {
    const size_t interval =
        policy_.budget ? policy_.interval : policy_.IntervalFor(*keep == kKeepAll ? method.recent : *keep);
    ++passes_since_cut_;
    if (interval > 1 && policy_.StaggersCuts() && !IsFull()) {
      CutNextLayers(*keep, interval, stop);
    } else if (passes_since_cut_ >= interval || AwaitsVerdict() || IsFull()) {
      CutTo(*keep, Moment::kDecoding, stop);
    }
  }
}

void Sequence::CutNextLayers(size_t keep, size_t interval, const std::stop_token& stop) {
  const size_t layers = cache_.shape().layers.size();
  const size_t steps = std::min(round_.steps + 1, interval);
  const LayerRange turn{round_.layers, std::max(round_.layers, layers * steps / interval)};
  // Checked before the cut is made, which allocates.
  if (turn.begin < turn.end && NeedsCut({.keep = keep, .moment = Moment::kDecoding})) {
    Cut cut = MakeCut(keep, Moment::kDecoding);
    cut.layers = turn;
    cut.passes = std::min(cut.passes, interval);
    const Method& method = policy_.method.At(Moment::kDecoding);
    // Once a round: a recorder that was stopped at every step would see too few tokens at a time.
    if (!round_.has_gathered) Gather(method, cut, {.stop = stop});
    round_.has_gathered = true;
    cut_end_ = tokens_.size();
    Compress(method, cut, cache_, gates_, model_.engine().Parallel());
  }
  round_ = steps < interval ? Round{steps, turn.end, round_.has_gathered} : Round();
  if (steps == interval && !cache_.is_whole()) Renumber(Moment::kDecoding);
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
  const bool is_due =
      ++passes_since_cut_ >= schedule.period && (!schedule.waits_for_target || cache_.mean_entries() > target);
  if (is_due || tokens >= target) CutTo(target, Moment::kDecoding, stop);
}

void Sequence::Settle(const std::stop_token& stop) {
  const std::optional<size_t> keep = KeepWhileDecoding();
  if (keep && passes_since_cut_ > 0) CutTo(*keep, Moment::kDecoding, stop);
  replaying_.reset();
}

std::optional<size_t> Sequence::RoomForAnswers() const {
  // A byte limit has room for the bounded layers of just one fork.
  if (!cache_.shape().bounded.empty() && policy_.byte_limit != PagePool::kNoLimit) return 0;
  if (policy_.budget) return Excess(*policy_.budget + policy_.answer_room, cache_.mean_entries());
  if (policy_.byte_limit == PagePool::kNoLimit) return std::nullopt;
  return Excess(policy_.byte_limit, cache_.bytes()) / cache_.shape().page_row_bytes() * kPageEntries;
}

void Sequence::ReserveForAnswer(size_t question) {
  if (!policy_.budget) {
    if (policy_.protects) pinned_.push_back({tokens_.size(), tokens_.size() + question});
    return;
  }
  const size_t asked = cache_.mean_entries() + question;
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
