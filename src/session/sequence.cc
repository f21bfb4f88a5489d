#include "session/sequence.h"

#include <algorithm>
#include <utility>

#include "base/machine.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "methods/scorers/recency.h"
#include "runtime/engine.h"

namespace kvsift {
namespace {

/// An answer that cannot see this many of its own tokens loses its thread.
constexpr size_t kMinAnswerWindow = 16;

class NoPlaces final : public Budget {
 public:
  void Allot(std::span<const Ranking> /*heads*/, size_t /*keep*/, std::span<size_t> counts) const override {
    std::ranges::fill(counts, 0);
  }
};

}  // namespace

Sequence::Sequence(Model model, Policy policy)
    : model_(std::move(model)),
      policy_(std::move(policy)),
      cache_(policy_.shape, std::make_shared<PagePool>(policy_.byte_limit)) {}

size_t Sequence::MeanEntries() const { return DivideUp(cache_.entries(), cache_.head_ids().size()); }

bool Sequence::IsFull() const { return std::cmp_greater_equal(next_position_, model_.info().context); }

void Sequence::RequireFits(std::span<const Token> tokens) const {
  model_.engine().vocabulary().RequireValid(tokens);
  const ModelInfo& info = model_.info();
  const size_t total = next_position_ + tokens.size();
  if (total <= info.context) return;
  throw InputError(Cat("the text has ", total, " tokens, which is longer than the context of ", info.context, ". Shorten it",
                       info.context < info.trained_context ? ", or raise -c." : "."));
}

void Sequence::RequireRoomForQuestion(size_t document, size_t question) const {
  if (document + question >= model_.info().context) {
    throw InputError(Cat("the document and the question have ", document + question,
                         " tokens, which leaves no room for an answer in the context of ", model_.info().context, "."));
  }
  if (!policy_.budget) return;
  const size_t room = Excess(*policy_.budget, document) + policy_.answer_room;
  if (question + kMinAnswerWindow <= room) return;
  throw InputError(Cat("a question of ", question, " tokens and its answer do not fit in the ", room,
                       " entries beside the document. Raise --chunk or ", policy_.size_flag, "."));
}

void Sequence::RequireMemory(size_t tokens, std::optional<size_t> keep) const {
  size_t entries = MeanEntries() + tokens;
  if (keep && policy_.chunk > 0) entries = std::min(entries, std::max(*keep, policy_.method.prune_after) + policy_.chunk);
  const size_t bytes = entries * policy_.shape.page_row_bytes() / kPageEntries;
  if (bytes > policy_.byte_limit) {
    throw InputError(Cat("--kv-memory ", FormatBytes(policy_.byte_limit), " is too little memory: ", policy_.name,
                         " needs ", FormatBytes(bytes), " for this text."));
  }
  // The system would grant the pages, and kill the process when it came to touch them.
  const size_t available = AvailableBytes().value_or(bytes);
  if (Excess(bytes, cache_.bytes()) > available) {
    throw MemoryError(Cat("too little memory: the cache needs ", FormatBytes(bytes), " and the machine has ",
                          FormatBytes(available), " free. Bound it with --kv-memory."));
  }
}

std::optional<size_t> Sequence::KeepAfterReading(size_t tokens) const {
  if (!policy_.ratio) return policy_.budget;
  // The count is for the whole sequence, so early chunks are not cut harder than the end requires.
  const size_t total = tokens_.size() + tokens;
  if (total < policy_.min_tokens) return std::nullopt;
  return KeptCount(total, *policy_.ratio, policy_.method.rounding);
}

void Sequence::Read(std::span<const Token> tokens, size_t pinned, const Observer& observer) {
  if (pinned > tokens.size()) throw InputError(Cat("cannot pin ", pinned, " of ", tokens.size(), " tokens."));
  if (tokens.empty()) return;
  if (pinned > 0 && policy_.protects) pinned_.push_back({tokens_.size(), tokens_.size() + pinned});
  try {
    size_t all_pinned = 0;
    for (const TokenRange range : pinned_) all_pinned += range.end - range.begin;
    policy_.RequireRoomFor(all_pinned);
    Feed(tokens, KeepAfterReading(tokens.size()), observer);
  } catch (...) {
    for (TokenRange& range : pinned_) range.end = std::clamp(tokens_.size(), range.begin, range.end);
    throw;
  }
  cache_.ForgetQueries();
}

void Sequence::Append(std::span<const Token> tokens, const Observer& observer) { Feed(tokens, policy_.budget, observer); }

void Sequence::Feed(std::span<const Token> tokens, std::optional<size_t> keep, const Observer& observer) {
  RequireFits(tokens);
  RequireMemory(tokens.size(), keep);
  Settle();
  is_decoding_ = false;
  const size_t chunk = keep && policy_.chunk > 0 ? policy_.chunk : tokens.size();
  for (size_t done = 0; done < tokens.size();) {
    const size_t chunk_end = std::min(tokens.size(), RoundUp(done + 1, chunk));
    const size_t count = std::min(chunk_end - done, model_.engine().micro_batch());
    Forward(tokens.subspan(done, count), keep.has_value(), observer.stop);
    done += count;
    if (keep && done == chunk_end) CutTo(*keep);
    if (observer.on_progress) observer.on_progress(done, tokens.size());
  }
}

void Sequence::Step(Token token, const std::stop_token& stop) {
  Forward({&token, 1}, policy_.budget.has_value(), stop);
  is_decoding_ = true;
  if (policy_.budget && MeanEntries() >= *policy_.budget + policy_.interval) CutTo(*policy_.budget);
}

void Sequence::Settle() {
  if (policy_.budget) CutTo(*policy_.budget);
}

void Sequence::Forward(std::span<const Token> tokens, bool record_queries, const std::stop_token& stop) {
  if (stop.stop_requested()) throw Cancelled();
  const size_t before = tokens_.size();
  cache_.Extend(tokens.size(), next_position_, record_queries);
  try {
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
    model_.engine().Forward(cache_, tokens, next_position_, stop, logits_);
  } catch (...) {
    tokens_.resize(before);
    cache_.Retract(tokens.size());
    throw;
  }
  next_position_ += static_cast<int32_t>(tokens.size());
}

void Sequence::CutTo(size_t keep) {
  const size_t entries = MeanEntries();
  if (entries <= keep || entries < policy_.method.prune_after) return;
  Cut cut{keep, pinned_, policy_.budget.has_value()};
  if (is_decoding_) cut.pinned.push_back({tokens_.size() - 1, tokens_.size()});
  const ParallelFor parallel = model_.engine().Parallel();
  cache_.Apply(Decide(policy_.method, cache_, cut, parallel), parallel);
}

void Sequence::ReserveForAnswer(size_t question) {
  if (!policy_.budget) return;
  const size_t asked = MeanEntries() + question;
  const size_t window = std::max(Excess(*policy_.budget + policy_.answer_room, asked), kMinAnswerWindow);
  policy_.chunk = 0;
  policy_.interval = std::min(policy_.interval, window / 4);
  policy_.budget = asked + window - policy_.interval;
  // With no places to give, every head keeps just what is protected, however ragged the document left it.
  policy_.method = {.scorer = std::make_shared<Recency>(),
                    .budget = std::make_shared<NoPlaces>(),
                    .recent = window - policy_.interval};
  pinned_ = {{0, tokens_.size() + question}};
}

}  // namespace kvsift
