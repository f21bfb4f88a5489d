#include "session/decoder.h"

#include <utility>

#include "session/batcher.h"
#include "session/compressor.h"
#include "session/drafting/rounds.h"
#include "session/residency.h"

namespace kvsift {

Decoder::Decoder(const Engine& engine, const Sampling& sampling, std::span<const Token> history,
                 const ReplyFormat* format, Listener listener)
    : lookup(sampling.lookup_match, sampling.lookup ? sampling.lookup_max.value_or(SIZE_MAX) : 0),
      draft_max(sampling.draft_max.value_or(SIZE_MAX)),
      vocabulary_(engine.vocabulary()),
      max_tokens_(sampling.max_tokens),
      sampler_(engine, sampling, history, format),
      listener_(std::move(listener)) {}

void Decoder::End(StopReason reason) {
  stop_ = stop_.value_or(reason);
  stream_.Finish();
}

void Decoder::Abandon(StopReason reason) {
  End(reason);
  settled_ = 0;
}

std::optional<Token> Decoder::Next(std::span<const float> logits, size_t length, bool is_full) {
  if (failure_) std::rethrow_exception(failure_);
  start_ = start_.value_or(length);
  const size_t index = length - *start_;
  if (index < settled_) return tokens_[index];
  if (stop_) return std::nullopt;
  settled_ = index;
  if (index < tokens_.size()) return tokens_.back();
  if (tokens_.size() == max_tokens_) End(StopReason::kTokenLimit);
  if (is_full) End(StopReason::kContextFull);
  if (stop_) return std::nullopt;
  const Token token = sampler_.Next(logits);
  if (vocabulary_.EndsGeneration(token)) {
    End(StopReason::kEndOfText);
  } else {
    tokens_.push_back(token);
    stream_.Add(vocabulary_.Piece(token));
  }
  if (listener_) listener_(token, logits);
  return stop_ ? std::nullopt : std::optional(token);
}

std::optional<Token> Decoder::NextWithinPass(std::span<const float> logits, size_t length) noexcept try {
  return Next(logits, length);
} catch (...) {
  failure_ = std::current_exception();
  return std::nullopt;
}

std::span<const Token> Decoder::Owed(size_t length) const {
  return std::span(tokens_).first(stop_ ? settled_ : tokens_.size()).subspan(length - start_.value_or(length));
}

Recording PrepareRecording(Sequence& sequence, size_t tokens) {
  const bool records = Compressor(sequence).WatchesSteps();
  const MassOf mass = sequence.plan->method.needs.mass;
  if (records) sequence.collector.MakeRoomInRings(*sequence.plan, sequence.cache, tokens);
  return {records, mass == MassOf::kAllQueries || (mass == MassOf::kLastQueries && sequence.cache.tokens_seen() > 0)};
}

Passes AfterSteps(Sequence& sequence, size_t steps) {
  co_yield Compressor(sequence).AfterSteps(steps);
  co_yield Residency(sequence).AfterStep();
}

Passes Step(Sequence& sequence, Token token) {
  const Plan& plan = *sequence.plan;
  Engine& engine = plan.engine();
  std::array<BatchItem, 2> items = {BatchItem{&sequence.cache, 1, &sequence.logits}};
  co_yield Residency(sequence).Prepare(items[0], Purpose::kStep);
  const Recording recording = PrepareRecording(sequence, 1);
  try {
    // A replay that is due rides along.
    std::optional<BatchItem> replay;
    if (!engine.needs_equal_items() && engine.pass_sequences() > 1)
      replay = sequence.collector.OpenItem(plan, sequence.cache, sequence.cuts.passes, engine.micro_batch() - 1);
    items[1] = replay.value_or(BatchItem());
    sequence.Append({&token, 1}, recording, TokenRole::kReply);
    co_yield ForwardPass{&engine, std::span(items).first(replay ? 2 : 1), TokenRole::kReply, &sequence.sharers};
    co_yield sequence.collector.CloseItem(plan, sequence.cache);
  } catch (...) {
    sequence.collector.Interrupt();
    throw;
  }
  co_yield AfterSteps(sequence, 1);
}

void StepTogether(std::span<Sequence* const> sequences, std::span<const Token> tokens, const std::stop_token& stop) {
  std::vector<Strand> strands;
  strands.reserve(sequences.size());
  for (Sequence* sequence : sequences) strands.push_back({Step(*sequence, tokens[strands.size()]), stop});
  RunTogether(strands);
}

Passes Decode(Sequence& sequence, Decoder& decoder, const bool& is_alone) {
  Rounds rounds(sequence, decoder);
  while (const std::optional<Token> token = decoder.Next(sequence)) {
    if (rounds.Pay(is_alone)) {
      co_yield rounds.Run();
    } else {
      co_yield Step(sequence, *token);
    }
  }
  rounds.Finish();
}

}  // namespace kvsift
