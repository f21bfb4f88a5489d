#include "eval/quality/responses.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kvsift/error.h"
#include "platform/folders.h"
#include "session/admission.h"
#include "session/generate.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "session/residency.h"

namespace kvsift {
namespace {

bool HaveSameTypes(const Plan& one, const Plan& other) {
  return one.asked.key_type == other.asked.key_type && one.asked.value_type == other.asked.value_type;
}

Usage UsageOf(const Sequence& sequence) {
  const CacheStats stats = sequence.Stats();
  return {stats.tokens_seen, stats.bytes, stats.full_bytes, stats.ratio, sequence.plan->chunk, stats.saw_question};
}

}  // namespace

Responder::Responder(Model model, const Prompt& prompt, std::vector<Token> turn_end,
                     std::span<const Contender* const> coming, bool keeps_bits, std::stop_token stop)
    : model_(std::move(model)),
      prompt_(&prompt),
      turn_end_(std::move(turn_end)),
      observer_{.stop = std::move(stop)},
      keeps_bits_(keeps_bits) {
  // From the last, since the first is the full cache, which alone may have other types.
  for (const Contender* contender : coming | std::views::reverse) {
    if (!contender->plan) continue;
    coming_.push_back(&*contender->plan);
    if (Shares(*contender->plan)) sharers_.push_back(*contender->plan);
  }
}

void Responder::Check(const Prompt& prompt, const Contender& contender) {
  if (!contender.plan) return;
  Sequence sequence(*contender.plan);
  sequence.cache.images().Expect(prompt.images);
  const std::span<const Token> context = prompt.context;
  const size_t stand_in = contender.plan->StandInTokens(context.size(), prompt.pinned);
  if (prompt.turns.empty())
    RequireReadable(sequence, context.first(context.size() - stand_in), context.last(stand_in), prompt.pinned);
  for (const Prompt::Turn& turn : prompt.turns) RequireAnswerable(sequence, context, turn.tokens, prompt.pinned);
}

bool Responder::Shares(const Plan& plan) const {
  return HaveSameTypes(plan, sharers_.empty() ? plan : sharers_.front()) && plan.CanShareReading() &&
         !(plan.TakesQuestion() && prompt_->turns.empty()) && !(keeps_bits_ && plan.IsLossless());
}

bool Responder::Loads(const Plan& plan, const Plan& reader) const {
  // The file is in no ledger, so it would escape a --spill-size.
  return plan.spill && !plan.spill->size && plan.IsLossless() && reader.IsLossless() && HaveSameTypes(plan, reader) &&
         !prompt_->turns.empty() && plan.PeakOf({.tokens = prompt_->context.size()}).disk_bytes > 0;
}

void Responder::SaveIfWanted(const Sequence& read) {
  if (read.plan->spill) return;
  const auto loader = std::ranges::find_if(coming_, [&](const Plan* plan) { return Loads(*plan, *read.plan); });
  if (loader == coming_.end()) return;
  const std::string folder = SpillFolder((*loader)->asked.spill_dir);
  saved_.emplace(WriteUnnamedCacheFile(folder, read, {std::string(kDocumentKind)}), "a shared reading",
                 Checks::kButCheckedPages);
  saver_ = read.plan;
}

Sequence Responder::Start(const Plan& plan) const {
  Sequence sequence(plan);
  sequence.cache.images().Expect(prompt_->images);
  if (!prompt_->turns.empty()) sequence.collector.frame.turn_end = turn_end_;
  return sequence;
}

/// A method that waits for its questions has read the context only if it shares the reading.
Sequence Responder::Compressed(const Plan& plan) {
  if (Shares(plan)) {
    if (!shared_)
      Drive(Prefiller(shared_.emplace(Start(SharedPlan(sharers_)))).Read(prompt_->context, prompt_->pinned),
            observer_.stop);
    return Prefiller(*shared_).ForkAs(plan, observer_.stop);
  }
  if (saved_ && Loads(plan, *saver_)) return saved_->Load(plan, nullptr);
  Sequence sequence = Start(plan);
  if (!plan.TakesQuestion() || prompt_->turns.empty())
    Drive(Prefiller(sequence).Read(prompt_->context, prompt_->pinned), observer_.stop);
  SaveIfWanted(sequence);
  return sequence;
}

Response Responder::Respond(const Contender& contender) {
  if (!contender.plan) return RespondWithStock(contender.stock_cache);
  const bool is_loaded = saved_ && Loads(*contender.plan, *saver_);
  Sequence compressed = Compressed(*contender.plan);
  if (contender.plan->budget && !prompt_->turns.empty()) compressed.collector.Forget(compressed.cache);
  Response response{UsageOf(compressed), {}, {}};
  if (!prompt_->turns.empty()) Residency(compressed).MakeRoomForForks();
  Drafts drafts;
  std::optional<Sequence> fork;
  for (const Prompt::Turn& turn : prompt_->turns) {
    if (fork && prompt_->is_dialogue) {
      Drive(Prefiller(*fork).Append(turn.tokens), observer_.stop);
    } else {
      Drive(Prefiller(fork.emplace(compressed)).ReadForAnswer(prompt_->context, turn.tokens, prompt_->pinned),
            observer_.stop);
      if (contender.plan->TakesQuestion()) response.usage = UsageOf(*fork);
      // One that was loaded takes its memory only in its first pass.
      if (is_loaded) {
        response.usage.bytes = fork->Stats().bytes;
        response.usage.removed = fork->Stats().ratio;
      }
    }
    const Generation answer = Generate(std::array{&*fork}, Greedy(turn.max_tokens), observer_)[0];
    response.answers.push_back(answer.text);
    drafts = drafts + answer.drafts;
  }
  response.usage.drafts = drafts;
  // A shared reading holds what all its methods need, so there the plan says what this one would take alone.
  response.usage.peak_bytes = Shares(*contender.plan)
                                  ? contender.plan->PeakOf({.tokens = prompt_->context.size()}).most_bytes
                                  : compressed.cache.ledger()->peak_bytes();
  if (prompt_->turns.empty()) {
    const auto keep = [&](std::span<const float> logits) {
      response.logits.emplace_back(logits.begin(), logits.end());
    };
    Session(std::make_unique<Sequence>(std::move(compressed)))
        .Force(std::span(prompt_->continuation).first(prompt_->continuation.size() - 1), keep);
  }
  return response;
}

Response Responder::RespondWithStock(CacheType type) const {
  const size_t tokens = prompt_->context.size();
  StockSession session(model_, prompt_->Length(), true, type);
  const auto feed = [&](std::span<const Token> some) {
    if (observer_.stop.stop_requested()) throw Cancelled();
    return session.Feed(some, &prompt_->images);
  };
  feed(prompt_->context);
  const StockSession::Mark read = session.Here();
  Response response{
      {tokens, StockSession::Bytes(model_, type, tokens), model_.engine().facts().FullBytes(tokens)}, {}, {}};
  response.usage.peak_bytes = StockSession::Bytes(model_, type, prompt_->Length());
  for (const Prompt::Turn& turn : prompt_->turns) {
    Decoder decoder(model_.engine(), Greedy(turn.max_tokens), {});
    std::span<const float> logits = feed(turn.tokens);
    while (const std::optional<Token> token = decoder.Next(logits, decoder.tokens().size()))
      logits = feed({&*token, 1});
    response.answers.emplace_back(decoder.text());
    if (!prompt_->is_dialogue) session.Rewind(read);
  }
  for (size_t i = 0; i + 1 < prompt_->continuation.size(); ++i) {
    const std::span<const float> logits = feed({&prompt_->continuation[i], 1});
    response.logits.emplace_back(logits.begin(), logits.end());
  }
  return response;
}

}  // namespace kvsift
