#include "service/prompt_prefill.h"

#include <algorithm>
#include <ranges>

#include "base/stopwatch.h"
#include "session/prefiller.h"
#include "session/residency.h"

namespace kvsift {
namespace {

/// A checkpoint must save this many tokens to be worth its memory.
constexpr size_t kLeastStride = 64;
/// Two questions may start with the same words.
constexpr size_t kSharedWords = 16;
/// A ratio cuts a conversation again once this share of it is uncut, so that all its cuts take linear time.
constexpr size_t kRecutShare = 8;

/// A prompt goes on with a conversation, or edits it, if they share most of its text; or most of the shorter one's, and
/// more than a system prompt.
std::string ThreadOf(const CheckedRequest& request, const CheckpointCache::Match& match) {
  const ServedPrompt& prompt = request.prompt;
  const size_t shared = match.shared_tokens;
  const bool is_past_opening = shared > std::max(prompt.system.end, prompt.frame.front().end) + kSharedWords;
  const bool continues = request.reply_start || 2 * shared >= prompt.tokens.size() ||
                         (is_past_opening && 2 * shared >= match.nearest->checkpoint.tokens());
  return continues ? match.nearest->thread : NewThread();
}

}  // namespace

PromptPrefill::PromptPrefill(const CheckedRequest& request, CheckpointCache& checkpoints, CheckpointCache::Match match)
    : request_(request),
      checkpoints_(checkpoints),
      match_(std::move(match)),
      thread_(!request.thread.empty() ? request.thread
              : match_.nearest        ? ThreadOf(request, match_)
                                      : NewThread()) {}

std::vector<size_t> PromptPrefill::Stops() const {
  const ServedPrompt& prompt = request_.prompt;
  std::vector<size_t> wanted = {request_.document_end};
  // A full cache alone can go back to any token.
  if (request_.plan.shape.needs_state()) {
    wanted.insert(wanted.end(), {prompt.system.end, prompt.question_start});
    // An earlier prompt went the same way up to here, but its checkpoints lie too far on.
    if (match_.shared_tokens < prompt.question_start)
      wanted.push_back(SaturatingSub(match_.shared_tokens, kSharedWords));
  }
  for (size_t interval = request_.plan.StateInterval(), stop = interval; stop > 0 && stop < prompt.tokens.size();
       stop += interval)
    wanted.push_back(stop);
  std::erase_if(wanted, [&](size_t stop) { return stop >= prompt.tokens.size(); });
  // Not within an image.
  for (size_t& stop : wanted) stop = prompt.transcript.TokensWithin(prompt.transcript.Offset(stop));
  std::ranges::sort(wanted);
  return wanted;
}

CheckpointCache::Label PromptPrefill::LabelAt(size_t tokens, CheckpointCache::Place place) const {
  return {request_.scope,
          request_.key.text().substr(0, request_.key.Offset(tokens)),
          thread_,
          place,
          tokens <= request_.stored_tokens,
          has_moved_};
}

void PromptPrefill::NoteDivergence(Reply& reply) const {
  const std::span<const Token> tokens = request_.prompt.tokens;
  const size_t shared = match_.shared_tokens;
  if (!match_.nearest || shared == tokens.size() ||
      request_.key.Offset(shared) == match_.nearest->checkpoint.text().size())
    return;
  reply.diverged_at = shared;
  reply.diverged_text.clear();
  for (const Token token : tokens.subspan(shared) | std::views::take(kSharedWords))
    reply.diverged_text += request_.plan.engine().Shown(token);
}

Sequence PromptPrefill::Start(Reply& reply) const {
  const Plan& plan = request_.plan;
  std::optional<Sequence> fork = match_.entry ? checkpoints_.Open(match_.entry, plan) : std::nullopt;
  reply.cached_tokens = fork ? match_.reach.prompt_tokens : 0;
  if (fork) fork->Rewind(match_.reach.kept_tokens);
  reply.moved_tokens = fork && match_.entry->has_moved ? SaturatingSub(reply.cached_tokens, fork->exact_tokens) : 0;
  NoteDivergence(reply);
  Sequence sequence = fork ? std::move(*fork) : Sequence(plan, checkpoints_.ledger());
  // Plans that evict nothing share their checkpoints, whatever their sizes.
  if (!plan.method.scorer) sequence.plan = std::make_shared<Plan>(plan);
  sequence.peak_bytes = sequence.collector.replay_peak_bytes = sequence.cache.disk_read_bytes = 0;
  sequence.collector.frame.turn_end = request_.prompt.turn_end;
  sequence.cache.images().Expect(request_.prompt.images);
  sequence.PinFrame(request_.pinned);
  return sequence;
}

Passes PromptPrefill::LeaveCheckpoint(Sequence& sequence, size_t tokens, CheckpointCache::Place place) {
  co_yield Residency(sequence).SealForCheckpoint(SaturatingSub(tokens, match_.reach.prompt_tokens),
                                                 checkpoints_.has_store());
  checkpoint_ = checkpoints_.Add(LabelAt(tokens, place), sequence);
}

Passes PromptPrefill::MoveRuns(Sequence& sequence, Reply& reply, const std::function<void()>& on_news) {
  CheckpointCache::Donor found;
  std::optional<Sequence> donor;
  co_yield [&] {
    found = checkpoints_.FindDonor(request_.scope, request_.key, reply.cached_tokens, request_.least_moved_run);
    if (found.entry) donor = checkpoints_.Open(found.entry, request_.plan);
  };
  if (!donor) co_return;
  has_moved_ = true;
  const std::span<const Token> tokens = request_.prompt.tokens;
  for (const SharedRun& run : found.runs) {
    const auto between = tokens.first(run.tokens.begin).subspan(sequence.cache.tokens_seen());
    co_yield Prefiller(sequence).Append(between, Purpose::kWithinText);
    co_yield Prefiller(sequence).AppendMoved(*donor, {run.source, run.source + run.tokens.size()});
    reply.timings.prompt.tokens += between.size();
    reply.cached_tokens += run.tokens.size();
    reply.moved_tokens += run.tokens.size();
    on_news();
  }
}

Passes PromptPrefill::Read(Sequence& sequence, Reply& reply, const std::function<void()>& on_news) {
  const Plan& plan = request_.plan;
  const std::span<const Token> tokens = request_.prompt.tokens;
  size_t read = reply.cached_tokens;
  size_t end = tokens.size();
  Rate& rate = reply.timings.prompt;
  has_moved_ = reply.moved_tokens > 0;
  on_news();
  if (read == end) co_return;
  const Stopwatch watch;
  if (request_.least_moved_run > 0 && request_.prompt.images.empty()) {
    co_yield MoveRuns(sequence, reply, on_news);
    read = sequence.cache.tokens_seen();
  }
  Prefiller prefiller(sequence, [&](size_t done, size_t total) {
    rate = {read - reply.cached_tokens + (end - read) * done / total, watch.seconds()};
    on_news();
  });
  try {
    for (const size_t place : plan.TakesQuestion() ? std::vector<size_t>() : Stops()) {
      if (place <= read) continue;
      const bool is_far = place >= read + kLeastStride;
      const size_t uncut = sequence.cache.tokens_seen() - sequence.cache.heads().uncut_from() + place - read;
      const bool cuts = plan.method.scorer && place > request_.pinned.front().end &&
                        uncut >= std::max(plan.conventions.min_tokens, place / kRecutShare);
      // A budget cuts in any case.
      if (!is_far && (!cuts || plan.budget)) continue;
      const auto some = tokens.first(end = place).subspan(read);
      Passes reading = cuts ? prefiller.ReadTurn(some) : prefiller.Append(some, Purpose::kWithinText);
      co_yield std::move(reading);
      read = place;
      if (is_far) co_yield LeaveCheckpoint(sequence, place, CheckpointCache::Place::kDocument);
    }
    end = tokens.size();
    const size_t longest = std::max<size_t>(plan.budget.value_or(kKeepAll) / 4, 1);
    const size_t question = std::clamp(request_.prompt.question_start, SaturatingSub(end, longest), end - 1);
    Passes reading = plan.TakesQuestion()
                         ? prefiller.Read(tokens.first(question), tokens.subspan(question), 0)
                         : prefiller.Append(tokens.subspan(read),
                                            request_.reply_start ? Purpose::kWithinText : Purpose::kBeforeAnswer);
    co_yield std::move(reading);
  } catch (const Cancelled&) {
    // A method that evicts may be between a chunk and its cut.
    const size_t seen = sequence.cache.tokens_seen();
    if (plan.IsLossless() && seen > read) checkpoints_.Add(LabelAt(seen, CheckpointCache::Place::kDocument), sequence);
    throw;
  }
  co_yield LeaveCheckpoint(sequence, tokens.size(),
                           request_.reply_start ? CheckpointCache::Place::kReply : CheckpointCache::Place::kPrompt);
  rate = {tokens.size() - reply.cached_tokens, watch.seconds()};
}

}  // namespace kvsift
