// How a job writes its reply.
#include "service/job.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <system_error>
#include <utility>

#include "base/strings.h"
#include "session/sizing.h"

namespace kvsift {

Job::Job(Model model, Order order, Shelf& shelf, std::shared_ptr<Exchange> exchange)
    : model_(std::move(model)),
      order_(std::move(order)),
      shelf_(shelf),
      exchange_(std::move(exchange)),
      sampler_(model_.engine(), order_.sampling, order_.prompt.tokens, order_.format ? &*order_.format : nullptr),
      parser_(model_.engine().vocabulary(), order_.stop_strings, order_.format ? &*order_.format : nullptr) {
  reply_.prompt_tokens = order_.prompt.tokens.size();
  for (const TokenRange range : order_.pinned) reply_.pinned_tokens += order_.policy.protects ? range.size() : 0;
}

size_t Job::BytesToGoOn(size_t steps) const {
  const size_t made = reply_.timings.predicted.tokens;
  steps = std::min(steps, Excess(order_.sampling.max_tokens.value_or(kKeepAll), made) + 1);
  const size_t held = sequence_ ? sequence_->cache().mean_entries() : parked_entries_;
  return PeakBytes(order_.policy, reply_.prompt_tokens + made, held, 0, steps);
}

void Job::Describe(SlotInfo& slot) const {
  slot.generated = reply_.timings.predicted.tokens;
  slot.has_new_line = has_new_line_;
  slot.cache = reply_.cache;
  slot.prompt_tokens = reply_.prompt_tokens;
  slot.cached_tokens = reply_.cached_tokens;
  slot.read_tokens = reply_.timings.prompt.tokens;
}

DrawnToken Job::Weigh(Token token) const {
  const Vocabulary& vocabulary = model_.engine().vocabulary();
  if (!order_.alternatives) return {{token, vocabulary.Piece(token), 0}};
  const std::vector<float>& logits = sequence_->logits();
  const float highest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  const auto weigh = [&, offset = highest + static_cast<float>(std::log(sum))](Token one) {
    return WeighedToken{one, vocabulary.Piece(one), logits[one] - offset};
  };
  std::vector<Token> ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  const auto end = ranked.begin() + static_cast<ptrdiff_t>(std::min(*order_.alternatives, ranked.size()));
  std::ranges::partial_sort(ranked, end, std::greater(), [&](Token one) { return logits[one]; });
  DrawnToken described{weigh(token)};
  std::transform(ranked.begin(), end, std::back_inserter(described.alternatives), weigh);
  return described;
}

void Job::Draw() {
  const Vocabulary& vocabulary = model_.engine().vocabulary();
  const Token token = sampler_.Next(sequence_->logits());
  ReplyText added{.tokens = {Weigh(token)}};
  ++reply_.timings.predicted.tokens;
  if (vocabulary.EndsGeneration(token)) {
    stop_ = StopReason::kEndOfText;
  } else {
    parser_.Add(token, added);
    if (parser_.stop_string()) stop_ = StopReason::kStopString;
  }
  has_new_line_ = has_new_line_ || added.content.find('\n') != std::string::npos;
  exchange_->Post(reply_, std::move(added));
  if (stop_) return;
  drawn_ = token;
  length_at_draw_ = sequence_->tokens().size();
}

std::optional<Token> Job::NextToken() {
  if (stop_) return std::nullopt;
  if (drawn_) return drawn_;
  if (reply_.timings.predicted.tokens == order_.sampling.max_tokens) {
    stop_ = StopReason::kTokenLimit;
  } else if (sequence_->IsFull()) {
    stop_ = StopReason::kContextFull;
  } else {
    Draw();
  }
  return drawn_;
}

void Job::NoteStep(double seconds) {
  reply_.timings.predicted.seconds += seconds;
  if (!drawn_ || sequence_->tokens().size() == length_at_draw_) return;
  text_ += Transcript::BytesOf(model_.engine().vocabulary(), *drawn_);
  drawn_.reset();
}

Shelf::Handle Job::Finish() {
  reply_.tool_calls = parser_.Finish(last_words_);
  reply_.stop = stop_.value_or(StopReason::kEndOfText);
  reply_.stop_string = parser_.stop_string().value_or("");
  sequence_->Settle(exchange_->stop());
  reply_.cache = sequence_->Stats();
  reply_.cache.peak_bytes = std::max(sequence_->peak_bytes(), reply_.cache.bytes);
  const std::unique_ptr<Sequence> sequence = std::move(sequence_);
  // What comes after its reply is another question.
  if (order_.policy.TakesQuestion()) return shelf_.Find(order_.scope, order_.prompt).entry;
  return shelf_.Add(order_.scope, std::move(text_), std::move(*sequence), Shelf::Place::kReply);
}

void Job::Deliver() { exchange_->Post(reply_, std::move(last_words_), true); }

void Job::Park() {
  File file = UnnamedFile();
  try {
    WriteCacheFile(file.get(), *sequence_, {"conversation"});
  } catch (const std::system_error& error) {
    throw Unavailable(Cat("--kv-memory is full, and no temporary file can be written: ", error.code().message(), "."));
  }
  parked_ = std::move(file);
  parked_entries_ = sequence_->cache().mean_entries();
  sequence_ = nullptr;
}

void Job::Unpark(size_t slot) {
  reply_.slot = slot;
  const CacheFile file(std::move(parked_), "a waiting request's cache");
  sequence_ = std::make_unique<Sequence>(file.Load(model_, order_.policy, shelf_.pool()));
  sequence_->SetImages(order_.prompt.images);
}

}  // namespace kvsift
