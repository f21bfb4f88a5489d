#include "session/decoder.h"

#include <deque>
#include <utility>

#include "session/batcher.h"
#include "session/compressor.h"
#include "session/drafting/rounds.h"
#include "session/residency.h"

namespace kvsift {
namespace {

/// Passes on each text as it grows, once those before it have ended.
class Relay {
 public:
  void Update(const std::deque<Decoder>& decoders, const Observer& observer) {
    for (; current_ < decoders.size(); ++current_, sent_.reset()) {
      if (!sent_ && observer.on_start) observer.on_start(current_);
      const std::string_view text = decoders[current_].text();
      const std::string_view news = text.substr(sent_.value_or(0));
      sent_ = text.size();
      if (observer.on_text && !news.empty()) observer.on_text(news);
      if (!decoders[current_].stop()) return;
    }
  }

 private:
  size_t current_ = 0;
  std::optional<size_t> sent_;
};

}  // namespace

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

std::vector<Generation> Generate(std::span<Sequence* const> sequences, const Sampling& sampling,
                                 const Observer& observer) {
  std::deque<Decoder> decoders;
  for (const Sequence* sequence : sequences) {
    const Engine& engine = sequence->plan->engine();
    if (&engine != &sequences[0]->plan->engine())
      throw InputError("sessions that generate together must come from one Model.");
    engine.vocabulary().RequireTokenizer();
    if (sequence->logits.empty()) throw InputError("there is nothing to continue: the prompt is empty.");
    decoders.emplace_back(engine, sampling, sequence->cache.tokens());
  }
  Relay relay;
  bool is_alone = sequences.size() == 1;
  std::vector<Strand> strands;
  strands.reserve(sequences.size());
  for (Sequence* sequence : sequences)
    strands.push_back({Decode(*sequence, decoders[strands.size()], is_alone), observer.stop});
  std::vector<Sequence*> going(sequences.begin(), sequences.end());
  ShareMemory(going);
  RunTogether(strands, [&] {
    // After a failure, the caller still gets all that was verified.
    const bool has_failed =
        std::ranges::any_of(strands, [](const Strand& strand) { return strand.failure != nullptr; });
    for (size_t i = 0; has_failed && i < decoders.size(); ++i) decoders[i].End(StopReason::kContextFull);
    relay.Update(decoders, observer);
    going.clear();
    for (size_t i = 0; i < strands.size(); ++i) {
      if (!strands[i].is_done) going.push_back(sequences[i]);
    }
    is_alone = going.size() == 1;
    if (is_alone) going[0]->allowance = PagePool::kNoLimit;
  });
  std::vector<Generation> generations;
  for (const Decoder& decoder : decoders) {
    Sequence& sequence = *sequences[generations.size()];
    const bool is_exact = sequence.IsExact();
    sequence.allowance = PagePool::kNoLimit;
    Drive(Compressor(sequence).Settle());
    generations.push_back({std::string(decoder.text()), decoder.tokens(),
                           decoder.stop().value_or(StopReason::kEndOfText), is_exact, decoder.drafts,
                           is_exact ? "" : sequence.Stats().warning});
  }
  return generations;
}

}  // namespace kvsift
