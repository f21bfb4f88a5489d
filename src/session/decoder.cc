#include "session/decoder.h"

#include <deque>
#include <utility>

#include "session/compressor.h"
#include "session/exact/draft.h"
#include "session/exact/spiller.h"

namespace kvsift {
namespace {

/// For as many sequences as one pass holds. What room is left goes to their collectors.
void StepInOnePass(std::span<Sequence* const> sequences, std::span<const Token> tokens, const std::stop_token& stop) {
  Engine& engine = sequences.front()->plan->engine();
  std::array<PassShare, kMaxPassSequences> shares{};
  size_t count = 0;
  size_t spare_shares = engine.needs_equal_shares() ? 0 : engine.pass_sequences() - sequences.size();
  size_t spare_tokens = engine.micro_batch() - sequences.size();
  try {
    for (size_t index = 0; Sequence* sequence : sequences) {
      const Plan& plan = *sequence->plan;
      TokenCache& cache = sequence->cache;
      const Recording recording = PrepareRecording(*sequence, 1);
      std::optional<PassShare> extra;
      if (spare_shares > 0 && spare_tokens > 0)
        extra = sequence->collector.OpenShare(plan, cache, sequence->cuts.passes, spare_tokens);
      const PassShare own = sequence->OpenPass(tokens.subspan(index++, 1), recording, Purpose::kStep);
      shares[count++] = own;
      if (!extra) continue;
      shares[count++] = *extra;
      --spare_shares;
      spare_tokens -= extra->tokens;
    }
    // From here on, the engine takes the tokens back if it fails.
    engine.Forward(std::span(shares).first(std::exchange(count, 0)), stop);
    for (Sequence* sequence : sequences) sequence->collector.CloseShare(*sequence->plan, sequence->cache);
  } catch (...) {
    for (const PassShare& share : std::span(shares).first(count)) share.cache->Retract(share.tokens);
    for (Sequence* sequence : sequences) sequence->collector.Interrupt();
    throw;
  }
  for (Sequence* sequence : sequences) AfterSteps(*sequence, 1, stop);
}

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
    : lookup(sampling.lookup ? std::optional(Lookup()) : std::nullopt),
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

void AfterSteps(Sequence& sequence, size_t steps, const std::stop_token& stop) {
  Compressor(sequence, stop).AfterSteps(steps);
  Spiller(sequence).AfterStep();
}

void StepTogether(std::span<Sequence* const> sequences, std::span<const Token> tokens, const std::stop_token& stop) {
  for (size_t first = 0, count = 0; first < sequences.size(); first += count) {
    if (stop.stop_requested()) throw Cancelled();
    count = std::min(sequences[0]->plan->engine().pass_sequences(), sequences.size() - first);
    StepInOnePass(sequences.subspan(first, count), tokens.subspan(first, count), stop);
  }
}

void Stepper::Advance(std::span<const Turn> turns, const std::stop_token& stop) {
  rounds_.clear();
  sequences_.clear();
  tokens_.clear();
  for (const Turn& turn : turns) {
    // Sequences that step together share the weights already, and would have to wait for one that quotes.
    if (GoesByRounds(*turn.sequence) || (turns.size() == 1 && IsQuoting(turn))) {
      rounds_.push_back(turn);
    } else {
      sequences_.push_back(turn.sequence);
      tokens_.push_back(turn.decoder->Owed(turn.sequence->cache.tokens_seen()).front());
    }
  }
  StepTogether(sequences_, tokens_, stop);
  for (size_t first = 0, count = 0; first < rounds_.size(); first += count) {
    if (stop.stop_requested()) throw Cancelled();
    const Engine& engine = rounds_[0].sequence->plan->engine();
    count = std::min(engine.needs_equal_shares() ? 1 : engine.pass_sequences(), rounds_.size() - first);
    RunRound(std::span(rounds_).subspan(first, count), stop);
  }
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
  Stepper stepper;
  std::vector<Turn> going;
  std::vector<Sequence*> sharing;
  do {
    going.clear();
    sharing.clear();
    for (size_t i = 0; i < sequences.size(); ++i) {
      if (!decoders[i].Next(*sequences[i])) continue;
      going.push_back({sequences[i], &decoders[i]});
      sharing.push_back(sequences[i]);
    }
    relay.Update(decoders, observer);
    ShareMemory(sharing);
    stepper.Advance(going, observer.stop);
  } while (!going.empty());

  std::vector<Generation> generations;
  for (const Decoder& decoder : decoders) {
    Sequence& sequence = *sequences[generations.size()];
    const bool is_exact = sequence.IsExact();
    sequence.allowance = PagePool::kNoLimit;
    Compressor(sequence).Settle();
    generations.push_back({std::string(decoder.text()), decoder.tokens(),
                           decoder.stop().value_or(StopReason::kEndOfText), is_exact, decoder.drafts,
                           is_exact ? "" : sequence.Stats().warning});
  }
  return generations;
}

}  // namespace kvsift
