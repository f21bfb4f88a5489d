#include "eval/quality/responses.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kvsift/error.h"
#include "runtime/engine.h"
#include "session/text_stream.h"

namespace kvsift {
namespace {

Session Opened(Sequence sequence) { return Session(std::make_unique<Sequence>(std::move(sequence))); }

Usage UsageOf(const Sequence& sequence) {
  const CacheStats stats = Opened(sequence).stats();
  return {stats.tokens_seen, stats.bytes, stats.full_bytes, stats.ratio, sequence.policy().chunk, stats.saw_question};
}

}  // namespace

Responder::Responder(Model model, const Prompt& prompt, std::vector<Token> turn_end,
                     std::span<const Contender* const> coming, std::stop_token stop)
    : model_(std::move(model)), prompt_(&prompt), turn_end_(std::move(turn_end)), observer_{.stop = std::move(stop)} {
  // From the last, since the first is the full cache, which alone may have other types.
  for (const Contender* contender : coming | std::views::reverse) {
    if (contender->policy && Shares(*contender->policy)) sharers_.push_back(*contender->policy);
  }
}

void Responder::Check(const Model& model, const Prompt& prompt, const Contender& contender) {
  if (!contender.policy) return;
  Sequence sequence(model, *contender.policy);
  sequence.SetImages(prompt.images);
  const std::span<const Token> context = prompt.context;
  const size_t stand_in = contender.policy->StandInTokens(context.size(), prompt.pinned);
  if (prompt.turns.empty())
    sequence.RequireReadable(context.first(context.size() - stand_in), context.last(stand_in), prompt.pinned);
  for (const Prompt::Turn& turn : prompt.turns) {
    sequence.RequireReadable(context, contender.policy->TakesQuestion() ? turn.tokens : std::span<const Token>(),
                             prompt.pinned);
    sequence.RequireRoomForAnswer(context.size(), turn.tokens.size());
  }
}

bool Responder::Shares(const Policy& policy) const {
  const CacheShape& shared = (sharers_.empty() ? policy : sharers_.front()).shape;
  return policy.shape.key_type == shared.key_type && policy.shape.value_type == shared.value_type &&
         policy.CanShareReading() && !(policy.TakesQuestion() && prompt_->turns.empty());
}

Sequence Responder::Start(const Policy& policy) const {
  Sequence sequence(model_, policy);
  sequence.SetImages(prompt_->images);
  sequence.SetTurnEnd(prompt_->turns.empty() ? std::vector<Token>() : turn_end_);
  return sequence;
}

/// A method that waits for its questions has read the context only if it shares the reading.
Sequence Responder::Compressed(const Policy& policy) {
  const std::span<const Token> context = prompt_->context;
  if (Shares(policy)) {
    if (!shared_)
      shared_.emplace(Start(SharedPolicy(sharers_, model_.engine().facts())))
          .Read(context, {}, prompt_->pinned, observer_);
    return shared_->ForkAs(policy, observer_);
  }
  Sequence sequence = Start(policy);
  if (policy.TakesQuestion() && !prompt_->turns.empty()) return sequence;
  const size_t stand_in = policy.StandInTokens(context.size(), prompt_->pinned);
  sequence.Read(context.first(context.size() - stand_in), context.last(stand_in), prompt_->pinned, observer_);
  return sequence;
}

Response Responder::Respond(const Contender& contender) {
  if (!contender.policy) return RespondWithStock(contender.stock_cache);
  Sequence compressed = Compressed(*contender.policy);
  if (contender.policy->budget && !prompt_->turns.empty()) compressed.DropLogs();
  Response response{UsageOf(compressed), {}, {}};
  for (const Prompt::Turn& turn : prompt_->turns) {
    Sequence fork = compressed;
    if (contender.policy->TakesQuestion()) {
      const bool has_read = !fork.tokens().empty();
      fork.Read(has_read ? std::span<const Token>() : prompt_->context, turn.tokens, has_read ? 0 : prompt_->pinned,
                observer_);
      response.usage = UsageOf(fork);
      fork.ReserveForAnswer(0);
    } else {
      fork.ReserveForAnswer(turn.tokens.size());
      fork.Append(turn.tokens, observer_);
    }
    response.answers.push_back(
        Opened(std::move(fork)).Generate({.max_tokens = turn.max_tokens, .temperature = 0}, observer_).text);
  }
  if (prompt_->turns.empty()) {
    const auto keep = [&](std::span<const float> logits) {
      response.logits.emplace_back(logits.begin(), logits.end());
    };
    Opened(std::move(compressed)).Force(std::span(prompt_->continuation).first(prompt_->continuation.size() - 1), keep);
  }
  return response;
}

Response Responder::RespondWithStock(CacheType type) const {
  const Vocabulary& vocabulary = model_.engine().vocabulary();
  const size_t tokens = prompt_->context.size();
  StockSession session(model_, prompt_->Length(), true, type);
  const auto feed = [&](std::span<const Token> some) {
    if (observer_.stop.stop_requested()) throw Cancelled();
    return session.Feed(some, &prompt_->images);
  };
  feed(prompt_->context);
  const StockSession::Mark read = session.Here();
  Response response{
      {tokens, StockSession::Bytes(model_, type, tokens), FullBytes(model_.engine().facts(), tokens)}, {}, {}};
  for (const Prompt::Turn& turn : prompt_->turns) {
    TextStream answer;
    std::span<const float> logits = feed(turn.tokens);
    for (size_t count = 1; count <= turn.max_tokens; ++count) {
      const auto token = static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
      if (vocabulary.EndsGeneration(token)) break;
      answer.Add(vocabulary.Piece(token));
      if (count < turn.max_tokens) logits = feed({&token, 1});
    }
    answer.Finish();
    response.answers.emplace_back(answer.text());
    session.Rewind(read);
  }
  for (size_t i = 0; i + 1 < prompt_->continuation.size(); ++i) {
    const std::span<const float> logits = feed({&prompt_->continuation[i], 1});
    response.logits.emplace_back(logits.begin(), logits.end());
  }
  return response;
}

}  // namespace kvsift
