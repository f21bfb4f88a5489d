#include "session/drafting/rounds.h"

#include <algorithm>

#include "session/residency.h"

namespace kvsift {
namespace {

/// Each of a hybrid's rounds that ends in a rejected token is run again in the next, until this many tokens are owed.
constexpr size_t kMostOwed = 16;
/// A round must promise this many times the rate of steps, since forecasts err.
constexpr double kLeastGain = 1.05;
/// The same before a working set is made for a cache that is all in memory, and the tokens that must be left to draw.
constexpr double kLeastGainToChoose = 1.2;
constexpr size_t kLeastTokensToChoose = 32;
constexpr size_t kStepsToLearn = 4;
/// A drafter that has lost is tried again after so many tokens.
constexpr size_t kRetryTokens = 192;

/// Not exact(METHOD), whose share of accepted drafts is METHOD's quality.
bool TakesAnyDrafts(const Plan& plan) { return plan.IsLossless() && plan.verifies == plan.recalls(); }

}  // namespace

Rounds::Rounds(Sequence& sequence, Decoder& decoder)
    : sequence_(sequence), decoder_(decoder), self_(sequence, decoder) {
  const Engine& engine = sequence.plan->engine();
  if (!TakesAnyDrafts(*sequence.plan) || decoder.draft_max == 0) return;
  if (engine.has_mtp_head()) {
    mtp_.emplace(sequence, decoder);
  } else if (engine.draft_model() != nullptr) {
    model_.emplace(sequence, decoder, *engine.draft_model());
  }
}

size_t Rounds::Room() const {
  const Plan& plan = *sequence_.plan;
  const TokenCache& cache = sequence_.cache;
  size_t room = std::min({Residency(sequence_).RoundTokens(),
                          std::max<size_t>(plan.engine().pass_outputs() / sequence_.sharers, 2),
                          plan.engine().micro_batch(), SaturatingSub(plan.context(), cache.context_used())});
  if (plan.budget) room = std::min(room, SaturatingSub(*plan.budget + plan.round_room, cache.heads().mean_entries()));
  return std::max<size_t>(room, 1);
}

size_t Rounds::MostBranches() const {
  const Plan& plan = *sequence_.plan;
  const bool can_branch = TakesAnyDrafts(plan) && !plan.engine().needs_equal_items();
  return can_branch ? SaturatingSub(plan.engine().pass_sequences() / sequence_.sharers, 1) : 0;
}

void Rounds::Consider(Drafter& drafter, const PassClock& clock, double margin) {
  const DraftPace& pace = drafter.pace();
  const size_t most = &drafter == &self_ ? kMostTreeTokens : decoder_.draft_max;
  const double rate = clock.BestRate(pace.acceptance(), drafter.StepSeconds(sequence_.sharers) * pace.steps_per_token(),
                                     std::min(most, kMostTreeTokens));
  if (rate <= margin * rate_) return;
  drafter_ = &drafter;
  rate_ = rate;
}

double Rounds::QuotationRate(const PassClock& clock) const {
  const bool is_hybrid = sequence_.plan->engine().needs_equal_items();
  double best = 0;
  double gained = 1;
  double survival = 1;
  for (size_t count = 0; count < std::min(match_.sequel.size(), kMostTreeTokens); ++count) {
    survival *= decoder_.lookup.Chance(match_.length + count, count);
    const double tokens = static_cast<double>(count + 2) + (is_hybrid ? gained * (1 - survival) : 0);
    const double rate = (gained += survival) / clock.Seconds(tokens);
    if (rate <= best) break;
    best = rate;
  }
  return best;
}

void Rounds::ConsiderWorkingSet(const PassClock& clock) {
  if (!Residency(sequence_).HasRoomForWorkingSet()) return;
  if (self_.is_ready()) {
    Consider(self_, clock, 1);
  } else if (steps_ >= kStepsToLearn && decoder_.TokensLeft(kLeastTokensToChoose) == kLeastTokensToChoose) {
    Consider(self_, clock, kLeastGainToChoose);
  }
}

void Rounds::ConsiderHelper(const PassClock& clock) {
  Drafter* helper = nullptr;
  if (model_) helper = &*model_;
  if (mtp_) helper = &*mtp_;
  if (helper == nullptr) return;
  const bool retries = drafter_ == nullptr && tokens_to_retry_ == 0;
  if (drafter_ == nullptr && !retries) --tokens_to_retry_;
  must_draft_ = must_draft_ || retries;
  Consider(*helper, clock, retries ? 0 : kLeastGain);
}

bool Rounds::ConsiderQuotation(const PassClock& clock, std::span<const Token> owed) {
  const Plan& plan = *sequence_.plan;
  if (!decoder_.lookup.is_on() || !TakesAnyDrafts(plan)) return false;
  // The model checks a quotation for less than the exact pass would, unless it is a hybrid.
  if (drafter_ == &self_ && !plan.engine().needs_equal_items()) return false;
  match_ = Lookup::Find(sequence_.cache.tokens(), owed);
  const double rate = QuotationRate(clock);
  if (rate <= kLeastGain * rate_) {
    match_ = {};
    return false;
  }
  drafter_ = nullptr;
  rate_ = rate;
  return true;
}

bool Rounds::Pay(bool is_alone) {
  const bool pays = PlanRound(is_alone);
  steps_ = pays ? 0 : steps_ + 1;
  return pays;
}

bool Rounds::PlanRound(bool is_alone) {
  const Plan& plan = *sequence_.plan;
  const TokenCache& cache = sequence_.cache;
  const std::span<const Token> owed = decoder_.Owed(cache.tokens_seen());
  drafter_ = nullptr;
  match_ = {};
  if (is_alone) sequence_.sharers = 1;
  must_draft_ = self_.is_ready() && (!plan.recalls() || Residency(sequence_).Overflows(1));
  if (!must_draft_ && (!TakesAnyDrafts(plan) || (!is_alone && !cache.full().is_remote())))
    return TakesAnyDrafts(plan) && owed.size() > 1;

  const PassClock clock(plan.engine(), cache, true, sequence_.sharers);
  // Rounds would blur what the costs have learned of a step.
  if (steps_ > 0 || step_seconds_ == 0) step_seconds_ = clock.Seconds(1);
  rate_ = rate_of_steps_ = 1 / (cache.full().is_remote() ? clock.Seconds(1) : step_seconds_);
  if (must_draft_) {
    Consider(self_, clock, 0);
  } else if (is_alone) {
    ConsiderWorkingSet(clock);
  }
  // A hybrid goes back by a copy of its state.
  if (drafter_ == nullptr && cache.recurrent() != nullptr && cache.ledger()->room() < StateCopyBytes(plan.shape))
    return owed.size() > 1;
  ConsiderHelper(clock);
  return ConsiderQuotation(clock, owed) || drafter_ != nullptr || owed.size() > 1;
}

void Rounds::Quote(Draft& draft) const {
  const Vocabulary& vocabulary = sequence_.plan->engine().vocabulary();
  for (size_t node = 0; const Token token : match_.sequel) {
    if (node == draft.terms().depth || ImageParts::IsPatch(token) || vocabulary.EndsGeneration(token)) return;
    const size_t length = match_.length + node;
    node = draft.Add({token, node, Draft::Origin::kQuote, length, decoder_.lookup.Chance(length, node)});
  }
}

Passes Rounds::Run() {
  const Engine& engine = sequence_.plan->engine();
  const PassClock clock(engine, sequence_.cache, true, sequence_.sharers);
  const size_t room = Room();
  std::span<const Token> owed = decoder_.Owed(sequence_.cache.tokens_seen());
  owed = owed.first(std::min(owed.size(), room));
  const size_t tokens = owed.size() >= kMostOwed ? 0 : room - owed.size();
  const bool is_helper = drafter_ != nullptr && drafter_ != &self_;
  const size_t depth = decoder_.TokensLeft(is_helper ? std::min(tokens, decoder_.draft_max) : tokens);
  // A forecast takes all tokens to be alike. Where it is too high, time would seem too dear to draft on.
  const double rate =
      drafter_ != nullptr ? std::max(drafter_->pace().RateAtMost(rate_), std::min(rate_, rate_of_steps_)) : rate_;
  Draft draft(owed, {tokens, depth, MostBranches(), sequence_.sharers, rate, clock});
  try {
    Quote(draft);
    if (drafter_ != nullptr && depth > 0) co_yield drafter_->Propose(draft);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a draft only saves time, so its failure ends the draft.
  }
  draft.Choose(must_draft_ ? 1 : 0, engine.needs_equal_items());
  if (is_helper && draft.nodes().size() > 1) tokens_to_retry_ = kRetryTokens;
  co_yield Verify(draft);
}

std::optional<size_t> Rounds::Judge(const Draft& draft, size_t node, size_t length, std::span<const float> logits) {
  const auto is_child = [&](const Draft::Node& one) { return one.depth > 0 && one.parent == node; };
  if (std::ranges::none_of(draft.nodes(), is_child)) return std::nullopt;
  const std::optional<Token> token = decoder_.NextWithinPass(logits, length);
  // A stop string says nothing of the draft.
  if (!token && decoder_.stop() != StopReason::kEndOfText) return std::nullopt;
  std::optional<size_t> next;
  bool is_verified = false;
  for (size_t index = 0; index < draft.nodes().size(); ++index) {
    const Draft::Node& child = draft.nodes()[index];
    if (!is_child(child)) continue;
    const bool is_right = token == child.token;
    if (child.origin == Draft::Origin::kGuess) drafter_->pace().NoteVerdict(child.kind, is_right);
    if (child.origin == Draft::Origin::kQuote) decoder_.lookup.NoteVerdict(child.kind, is_right);
    is_verified = is_verified || child.place;
    if (is_right && child.place) next = index;
  }
  if (is_verified) ++(next ? decoder_.drafts.accepted : decoder_.drafts.rejected);
  return next;
}

double Rounds::SecondsOf(const Draft& draft) const {
  const auto depth = static_cast<double>(std::ranges::max(draft.nodes(), {}, &Draft::Node::depth).depth);
  return depth * drafter_->pace().steps_per_token() * drafter_->StepSeconds(sequence_.sharers) +
         draft.terms().clock.Seconds(static_cast<double>(draft.tokens().size()));
}

Passes Rounds::Verify(Draft& draft) {
  TokenCache& cache = sequence_.cache;
  const DraftTree tree = draft.tree();
  const size_t root = cache.tokens_seen() + draft.owed() - 1;
  std::optional<TokenCache::Bounded> before;  // A hybrid's state, to go back to.
  std::vector<float> logits;
  if (tree.size() > 1 && cache.recurrent() != nullptr) {
    before = cache.bounded();
    logits = sequence_.logits;
  }
  size_t node = 0;
  const Follower follow = [&](std::span<const float> own) {
    const std::optional<size_t> next = Judge(draft, node, root + draft.nodes()[node].depth + 1, own);
    return next ? draft.nodes()[node = *next].place : std::nullopt;
  };
  std::vector<float> hidden;
  BatchItem item{&cache, draft.tokens().size(), &sequence_.logits};
  co_yield Residency(sequence_).Prepare(item, Purpose::kStep, drafter_ == &self_);
  item.tentative = item.drafted = tree.size() - 1;
  item.follow = &follow;
  item.tree = tree.branches() > 0 ? tree : DraftTree();
  item.hidden = mtp_ ? &hidden : nullptr;
  sequence_.Append(draft.tokens(), PrepareRecording(sequence_, item.tokens), TokenRole::kReply);
  cache.Branch(item.tree);
  co_yield ForwardPass{&sequence_.plan->engine(), {&item, 1}, TokenRole::kReply, &sequence_.sharers};

  const Draft::Node& last = draft.nodes()[node];
  decoder_.drafts.drafted += item.drafted;
  if (drafter_ != nullptr) drafter_->pace().NoteRound(last.depth + 1, SecondsOf(draft));
  if (mtp_) mtp_->Note(root, last.depth + 1, hidden);
  if (before && last.depth < item.drafted) {
    cache.Retract(item.tokens);
    cache.Restore(std::move(*before));
    sequence_.logits = std::move(logits);
    co_return;
  }
  before.reset();
  cache.KeepPath(tree, last.place.value_or(0));
  cache.Commit();  // A window may have kept an old page for the draft's sake.
  co_yield AfterSteps(sequence_, draft.owed() + last.depth);
}

void Rounds::Finish() {
  if (model_) model_->Finish();
  if (sequence_.plan->verifies && sequence_.plan->recalls() && !Residency(sequence_).Overflows(0))
    sequence_.DropWorkingSet();
}

}  // namespace kvsift
