#include "service/job.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/strings.h"
#include "service/prompt_reading.h"
#include "session/citing/cite.h"
#include "session/compressor.h"
#include "session/exact/spiller.h"

namespace kvsift {
namespace {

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
  return request_.reuses_cache ? checkpoints_.Find(request_.scope, request_.prompt) : CheckpointCache::Match();
}

size_t Job::BytesFor(Work work) const {
  // The replay for a cut starts this long before it, even if the reply will have ended by then.
  if (plan().SpreadsReplays()) work.steps += plan().interval + (work.seen + work.tokens + work.steps) / 2;
  const Peak peak = plan().PeakOf(work);
  return plan().recalls() && peak.disk_bytes > 0 ? peak.least_bytes : peak.most_bytes;
}

size_t Job::lasting_bytes() const {
  const bool may_cut = plan().method.scorer && (plan().CutsAfterPrompt() || unread_tokens() > 0);
  return sequence_ && !may_cut ? sequence_->cache.bytes() : 0;
}

bool Job::is_elastic() const {
  if (!plan().recalls()) return false;
  const size_t steps = std::min(request_.sampling.max_tokens.value_or(kOpeningSteps), kOpeningSteps);
  const size_t made = reply_.timings.predicted.tokens;
  return (sequence_ && sequence_->cache.spill() != nullptr) ||
         plan().PeakOf({.tokens = reply_.prompt_tokens, .steps = std::max(steps, made + 1)}).disk_bytes > 0;
}

void Job::Allow(size_t bytes) {
  const bool shrinks = bytes < std::exchange(allowance_, bytes);
  if (!sequence_) return;
  sequence_->allowance = bytes;
  if (shrinks) Spiller(*sequence_).Fit();
}

size_t Job::BytesToStart(const CheckpointCache::Match& match) const {
  const size_t steps = std::min(request_.sampling.max_tokens.value_or(kOpeningSteps), kOpeningSteps);
  const size_t seen = match.reach.prompt_tokens;
  return BytesFor(
      {seen, plan().method.scorer ? match.held_entries : seen, request_.prompt.tokens.size() - seen, steps});
}

void Job::Read(const CheckpointCache::Match& match, size_t slot, const std::function<void()>& after_pass) {
  reply_.slot = slot;
  origin_ = match.entry;
  sequence_ = std::make_unique<Sequence>(StartPrompt(request_, match, checkpoints_, reply_));
  sequence_->allowance = allowance_;
  try {
    ReadPrompt(request_, match.shared_tokens, checkpoints_, *sequence_, reply_, exchange_->stop(), [&](bool has_read) {
      exchange_->Post(reply_, {});
      if (has_read) after_pass();
    });
    if (const std::optional<Citation>& cited = request_.citation) {
      Spiller(*sequence_).MakeRoomForForks();
      reply_.sources = FindSources(*sequence_, cited->last, cited->answer, cited->layout, exchange_->stop());
      decoder_.Abandon(StopReason::kEndOfText);
    }
  } catch (...) {
    sequence_ = nullptr;
    throw;
  }
  reply_start_ = sequence_->cache.tokens_seen();
  exchange_->Post(reply_, {});
}

size_t Job::BytesToGoOn(size_t steps) const {
  const size_t made = reply_.timings.predicted.tokens;
  steps = std::min(steps, Excess(request_.sampling.max_tokens.value_or(kKeepAll), made) + 1);
  const size_t held = sequence_ ? sequence_->cache.mean_entries() : parked_entries_;
  return BytesFor({reply_.prompt_tokens + made, held, 0, steps});
}

void Job::NoteStep(double seconds) {
  reply_.timings.predicted.seconds += seconds;
  reply_.timings.drafts = decoder_.drafts;
}

void Job::ForgetOrigin() {
  if (origin_) checkpoints_.Forget(origin_);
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
  ++reply_.timings.predicted.tokens;
  if (!decoder_.stop()) parser_.Add(token, added);
  if (parser_.stop_string()) decoder_.End(StopReason::kStopString);
  if (request_.line_limits.Ends(added.content, reply_.timings.predicted.seconds)) decoder_.End(StopReason::kTokenLimit);
  has_new_line_ = has_new_line_ || added.content.find('\n') != std::string::npos;
  exchange_->Post(reply_, std::move(added));
}

CheckpointCache::Handle Job::Finish() {
  reply_.tool_calls = parser_.Finish(last_words_);
  reply_.stop = decoder_.stop().value_or(StopReason::kEndOfText);
  reply_.stop_string = parser_.stop_string().value_or("");
  bool is_settled = true;
  try {
    Compressor(*sequence_, exchange_->stop()).Settle();
  } catch (const MemoryError&) {
    is_settled = false;  // Only its checkpoint needed that.
  }
  reply_.cache = sequence_->Stats();
  reply_.cache.peak_bytes = sequence_->OwnPeakBytes();
  checkpoints_.WarnOnce(reply_.cache.warning);
  const std::unique_ptr<Sequence> sequence = std::move(sequence_);
  if (!is_settled) return nullptr;
  // What comes after its reply is another question.
  if (request_.plan.TakesQuestion()) return checkpoints_.Find(request_.scope, request_.prompt).entry;
  std::string text = request_.prompt.transcript.text();
  for (const Token token : std::span(sequence->cache.tokens()).subspan(reply_start_))
    text += Transcript::BytesOf(request_.plan.engine().vocabulary(), token);
  try {
    if (sequence->cache.spill() != nullptr) Spiller(*sequence).Rest();
  } catch (const Error& error) {
    checkpoints_.WarnOnce(Cat("a reply is not kept for reuse: ", error.what()));
    return nullptr;
  }
  return checkpoints_.Add(request_.scope, std::move(text), std::move(*sequence), CheckpointCache::Place::kReply);
}

void Job::Deliver() { exchange_->Post(reply_, std::move(last_words_), true); }

bool Job::Park() {
  try {
    File file = checkpoints_.NewFile();
    WriteCacheFile(file.get(), *sequence_, {"conversation"});
    parked_ = std::move(file);
  } catch (const std::runtime_error& error) {
    checkpoints_.WarnOnce(Cat("--kv-memory is full and a reply cannot wait on disk, so it ends: ", error.what()));
    return false;
  }
  parked_entries_ = sequence_->cache.mean_entries();
  parked_peak_ = sequence_->OwnPeakBytes();
  sequence_ = nullptr;
  return true;
}

void Job::Unpark(size_t slot) {
  reply_.slot = slot;
  const CacheFile file(parked_, "a waiting request's cache");
  sequence_ = std::make_unique<Sequence>(file.Load(request_.plan, checkpoints_.pool()));
  parked_ = nullptr;
  sequence_->peak_bytes = parked_peak_;
  sequence_->allowance = allowance_;
  sequence_->cache.images().Expect(request_.prompt.images);
}

}  // namespace kvsift
