#include "service/job.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/strings.h"
#include "service/served_windows.h"
#include "session/citing/cite.h"
#include "session/compressor.h"
#include "session/prefiller.h"
#include "session/residency.h"

namespace kvsift {
namespace {

/// The tokens of a reply that there must be room for when a job starts.
constexpr size_t kLaterSteps = 256;
/// Fewer tokens hardly keep the next turn waiting.
constexpr size_t kLeastForeseen = 64;

DrawnToken Weigh(const Vocabulary& vocabulary, Token token, std::span<const float> logits, size_t alternatives) {
  const float highest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  const auto weigh = [&, offset = highest + static_cast<float>(std::log(sum))](Token one) {
    return WeighedToken{one, vocabulary.Piece(one), logits[one] - offset};
  };
  std::vector<Token> ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  const auto end = ranked.begin() + static_cast<ptrdiff_t>(std::min(alternatives, ranked.size()));
  std::ranges::partial_sort(ranked, end, std::greater(), [&](Token one) { return logits[one]; });
  DrawnToken described{weigh(token)};
  std::transform(ranked.begin(), end, std::back_inserter(described.alternatives), weigh);
  return described;
}

DrawnToken WeighAsDrawn(const Vocabulary& vocabulary, Token token, const Sampler& sampler, size_t alternatives) {
  std::vector<std::pair<Token, float>> chances = sampler.Chances();
  if (chances.empty()) chances = {{token, 1}};
  std::ranges::sort(chances, std::greater(), [](const auto& chance) { return chance.second; });
  DrawnToken described{{token, vocabulary.Piece(token), 0}};
  for (const auto& [other, chance] : chances) {
    if (other == token) described.drawn.log_probability = std::log(chance);
    if (described.alternatives.size() < alternatives)
      described.alternatives.push_back({other, vocabulary.Piece(other), std::log(chance)});
  }
  return described;
}

}  // namespace

Job::Job(CheckedRequest request, CheckpointCache& checkpoints, std::shared_ptr<Exchange> exchange)
    : request_(std::move(request)),
      checkpoints_(checkpoints),
      exchange_(std::move(exchange)),
      decoder_(request_.plan.engine(), request_.sampling, request_.prompt.tokens,
               request_.format ? &*request_.format : nullptr, std::bind_front(&Job::OnToken, this)),
      parser_(request_.plan.engine().vocabulary(), request_.stop_strings,
              request_.format ? &*request_.format : nullptr) {
  reply_.prompt_tokens = request_.prompt.tokens.size();
  reply_.pinned_tokens = request_.plan.conventions.holds_pins ? Pins{request_.pinned}.CountIn() : 0;
}

CheckpointCache::Match Job::FindCheckpoint() const {
  CheckpointCache::Match match = checkpoints_.Find(request_.scope, request_.key, request_.least_moved_run);
  return request_.reuses_cache ? match
                               : CheckpointCache::Match{.shared_tokens = match.shared_tokens, .nearest = match.nearest};
}

Job::Standing Job::StandingOf(Work work) const {
  const Plan& plan = sequence_ ? *sequence_->plan : request_.plan;
  const size_t left = SaturatingSub(request_.sampling.max_tokens.value_or(kMaxTokens), decoder_.tokens().size()) + 1;
  const auto demand = [&](size_t steps) {
    Work more = work;
    more.steps += std::min(steps, left);
    // The replay for a cut starts this long before it, even if the reply will have ended by then.
    if (plan.SpreadsReplays()) more.steps += plan.interval + (more.seen + more.tokens + more.steps) / 2;
    return plan.DemandOf(more);
  };
  return {demand(kRoundRoom), demand(kLaterSteps), sequence_ ? sequence_->cache.own_bytes() : 0, work.tokens};
}

Job::Standing Job::StandingFrom(const CheckpointCache::Match& match) const {
  if (request_.skim) {
    Standing standing = StandingOf({.tokens = request_.skim->text.rules().window + kLongestProbe});
    standing.unread_tokens = request_.skim->text.size();
    return standing;
  }
  const size_t seen = match.reach.prompt_tokens;
  return StandingOf({seen, request_.plan.method.scorer ? match.held_entries : seen, reply_.prompt_tokens - seen,
                     decoder_.tokens().size()});
}

Job::Standing Job::standing() const {
  if (replying_ && sequence_) return StandingOf({sequence_->cache.tokens_seen(), sequence_->held_entries()});
  Standing standing = StandingFrom(origin_);
  standing.unread_tokens = std::max<size_t>(SaturatingSub(standing.unread_tokens, reply_.timings.prompt.tokens), 1);
  return standing;
}

void Job::Allow(size_t bytes) {
  allowance_ = bytes;
  if (sequence_) sequence_->allowance = bytes;
}

Passes Job::Reopen(const PromptPrefill& prefill) {
  const std::shared_ptr<Ledger>& ledger = checkpoints_.ledger();
  const auto open = [&] { sequence_ = std::make_unique<Sequence>(prefill.Start(reply_)); };
  if (origin_.is_in_memory) {
    open();
  } else {
    co_yield open;
  }
  sequence_->allowance = allowance_;
  priority_ = Residency(*sequence_).Claim();
  // A cut copies what it shares, and could not wait for the disk then.
  const size_t bytes = request_.plan.shape.has_heads ? standing().later.resident.memory : 0;
  if (ledger->room() < bytes) co_yield [&] { ledger->MakeRoom(bytes, Priority::kRunning); };
}

Passes Job::Skim() {
  const SkimTask& task = *request_.skim;
  sequence_ = std::make_unique<Sequence>(request_.plan, checkpoints_.ledger());
  sequence_->allowance = allowance_;
  const std::unique_ptr<WindowCaches> caches = WindowCachesFor(request_, *sequence_, checkpoints_);
  Skimmer skimmer(*sequence_, task.text, *caches, *task.memo, request_.owner);
  const Stopwatch watch;
  reply_.prompt_tokens = task.text.size();
  skimmer.on_progress = [&](const SkimProgress& progress) {
    reply_.cached_tokens = progress.kept;
    reply_.timings.prompt = {progress.read, watch.seconds()};
    exchange_->Post(reply_, {});
  };
  std::vector<Excerpt> excerpts;
  co_yield skimmer.Choose({&task.question, 1}, task.is_first_turn, excerpts);
  co_yield [&] {
    CheckedRequest answering = task.with(excerpts[0]);
    if (skimmer.progress.kept + skimmer.progress.read > 0) answering.thread = caches->thread();
    sequel_ = std::make_unique<Job>(std::move(answering), checkpoints_, exchange_);
  };
  sequel_->reply_.skimming = reply_.timings.prompt = {skimmer.progress.read + skimmer.progress.others, watch.seconds()};
  if (const std::string fault = caches->fault(); !fault.empty())
    checkpoints_.WarnOnce("a window was not saved: " + fault);
}

Passes Job::Run(CheckpointCache::Match match, size_t slot, const bool& is_alone) {
  reply_.slot = slot;
  reply_.waited_seconds = waiting_.seconds();
  reply_.timings.prompt = {};
  replying_.reset();
  if (request_.skim) {
    co_yield Skim();
    co_return;
  }
  origin_ = std::move(match);
  PromptPrefill prefill(request_, checkpoints_, origin_);
  co_yield Reopen(prefill);
  const std::function<void()> post = [&] { exchange_->Post(reply_, {}); };
  co_yield prefill.Read(*sequence_, reply_, post);
  if (request_.reply_start) {
    last_checkpoint_ = prefill.checkpoint();
    co_return;
  }
  if (const std::optional<Citation>& cited = request_.citation) {
    sequence_->DropWorkingSet();
    co_yield FindSources(*sequence_, cited->last, cited->answer, cited->layout, reply_.sources);
    decoder_.Abandon(StopReason::kEndOfText);
  }
  const size_t reply_start = sequence_->cache.tokens_seen();
  decoder_.Restart(reply_start);
  // A method that evicts takes an earlier run's tokens step by step, so that it cuts as it did then.
  const std::span<const Token> owed = decoder_.Owed(reply_start);
  if (request_.plan.IsLossless() && !owed.empty())
    co_yield Prefiller(*sequence_, {}, TokenRole::kReply).Append(owed.first(owed.size() - 1));
  post();
  replying_.emplace();
  try {
    co_yield Decode(*sequence_, decoder_, is_alone);
  } catch (const MemoryError&) {
    if (!is_alone) throw;
    // It has all the memory that there is, so its reply ends as it would at the end of the context.
    decoder_.Abandon(StopReason::kContextFull);
  }
  reply_.timings.predicted.seconds = replying_->seconds();
  co_yield Finish(prefill, reply_start);
}

void Job::ForgetOrigin() {
  if (const CheckpointCache::Handle entry = FindCheckpoint().entry) checkpoints_.Forget(entry);
  if (origin_.entry) checkpoints_.Forget(origin_.entry);
}

void Job::Describe(SlotInfo& slot) const {
  slot.generated = reply_.timings.predicted.tokens;
  slot.has_new_line = has_new_line_;
  slot.cache = reply_.cache;
  slot.prompt_tokens = reply_.prompt_tokens;
  slot.cached_tokens = reply_.cached_tokens;
  slot.read_tokens = reply_.timings.prompt.tokens;
}

void Job::OnToken(Token token, std::span<const float> logits) {
  const Vocabulary& vocabulary = request_.plan.engine().vocabulary();
  ReplyText added{.tokens = {DrawnToken{{token, vocabulary.Piece(token), 0}}}};
  if (const std::optional<size_t> count = request_.alternatives) {
    added.tokens[0] = request_.weighs_after_sampling ? WeighAsDrawn(vocabulary, token, decoder_.sampler(), *count)
                                                     : Weigh(vocabulary, token, logits, *count);
  }
  reply_.timings.predicted = {reply_.timings.predicted.tokens + 1, replying_ ? replying_->seconds() : 0};
  reply_.timings.drafts = decoder_.drafts;
  if (!decoder_.stop()) parser_.Add(token, added);
  if (parser_.stop_string()) decoder_.End(StopReason::kStopString);
  if (request_.line_limits.Ends(added.content, reply_.timings.predicted.seconds)) decoder_.End(StopReason::kTokenLimit);
  has_new_line_ = has_new_line_ || added.content.find('\n') != std::string::npos;
  exchange_->Post(reply_, std::move(added));
}

void Job::Foresee(std::span<const Token> held) try {
  ServedPrompt next = request_.foresee(parser_.Said());
  const size_t same = std::ranges::mismatch(held, next.tokens).in1 - held.begin();
  if (next.tokens.size() < same + kLeastForeseen || next.tokens.size() >= request_.plan.context()) return;
  rereadings_.push_back(request_.Rereading(std::move(next), std::min(same, reply_.prompt_tokens)));
  rereadings_.back().is_foreseen = true;
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): this reply is whole, and the next request will say so.
}

Passes Job::Finish(const PromptPrefill& prefill, size_t reply_start) {
  bool is_settled = true;
  try {
    co_yield Compressor(*sequence_).Settle();
    if (!sequence_->HasReplyEntries())
      co_yield Residency(*sequence_).SealForCheckpoint(decoder_.tokens().size(), checkpoints_.has_store());
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    is_settled = false;  // Only its checkpoint needed that.
  }
  reply_.tool_calls = parser_.Finish(last_words_);
  reply_.stop = decoder_.stop().value_or(StopReason::kEndOfText);
  reply_.stop_string = parser_.stop_string().value_or("");
  reply_.timings.drafts = decoder_.drafts;
  reply_.cache = sequence_->Stats();
  reply_.cache.peak_bytes = sequence_->OwnPeakBytes();
  if (reply_.moved_tokens > 0)
    reply_.cache.warning = "--cache-reuse took entries that were made for another text, so the answer is not exact.";
  checkpoints_.WarnOnce(reply_.cache.warning);
  reply_.share_seen = request_.share_seen.value_or(1);
  if (request_.share_seen) MarkAsSkimmed(reply_.cache, request_.skimming_method, reply_.share_seen);
  const auto reply = std::span(sequence_->cache.tokens()).subspan(reply_start);
  rereadings_.clear();
  // After a call, no user takes time to think.
  if (request_.foresee && reply_.tool_calls.empty()) co_yield [&] { Foresee(sequence_->cache.tokens()); };
  const bool rereads_reply = sequence_->HasReplyEntries() && !request_.plan.TakesQuestion();
  // The foreseen history is read exactly too.
  const bool rereads_moved = reply_.moved_tokens > 0 && rereadings_.empty();
  if (rereads_reply || rereads_moved) rereadings_.push_back(request_.Rereading(reply));
  // What comes after a reply to a method's question is another question.
  const bool is_of_no_use = rereads_reply || request_.plan.TakesQuestion();
  if (is_of_no_use) last_checkpoint_ = prefill.checkpoint();
  if (!is_settled || is_of_no_use) co_return;
  CheckpointCache::Label label = prefill.LabelAt(reply_.prompt_tokens, CheckpointCache::Place::kReply);
  label.text += request_.scope.Spell(request_.plan.engine().vocabulary(), reply, {}).text();
  label.may_be_stored = reply_.prompt_tokens < request_.stored_tokens;
  last_checkpoint_ = checkpoints_.Add(std::move(label), std::move(*std::exchange(sequence_, nullptr)));
}

CheckpointCache::Handle Job::Release() {
  sequence_ = nullptr;
  priority_ = nullptr;
  return last_checkpoint_;
}

void Job::Deliver() { exchange_->Post(reply_, std::move(last_words_), true); }

}  // namespace kvsift
