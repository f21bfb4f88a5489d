#include "session/drafting/drafter.h"

#include "runtime/drafting/mtp_head.h"
#include "session/drafting/tree_grower.h"
#include "session/residency.h"

namespace kvsift {

bool SelfDrafter::is_ready() const {
  const Plan& plan = *sequence_.plan;
  const EvictingCache& heads = sequence_.cache.heads();
  return plan.verifies &&
         (plan.recalls() ? sequence_.working_set.is_chosen() : !heads.is_whole() || heads.uncut_from() > 0);
}

double SelfDrafter::StepSeconds(size_t sharers) const {
  const Engine& engine = sequence_.plan->engine();
  if (is_ready()) return PassClock(engine, sequence_.cache, false, sharers).Seconds(1);
  return engine.costs().Seconds(
      {.entry_bytes = PassLoad::Of(sequence_.cache, true, 1).entry_bytes / kResidentWorkingShare});
}

Passes SelfDrafter::Propose(Draft& draft) {
  if (!is_ready()) co_return;
  // The share of exact(METHOD)'s drafts that is accepted measures METHOD, so nothing helps it.
  TreeGrower grower(draft, sequence_, decoder_, pace_, sequence_.plan->engine(), sequence_.plan->recalls());
  co_yield grower.Start(sequence_.cache.WithoutFull(), draft.TextTo(0));
  co_yield grower.Grow();
}

double ModelDrafter::StepSeconds(size_t sharers) const {
  return PassClock(model_.engine(), window_.cache, false, sharers).Seconds(1.5);
}

Passes ModelDrafter::Propose(Draft& draft) {
  Engine& engine = model_.engine();
  std::vector<Token> text = sequence_.cache.tokens();
  std::ranges::copy(draft.TextTo(0), std::back_inserter(text));
  const std::vector<Token> lacked = model_.Align(window_, text);
  std::span<const Token> unread = lacked;
  while (unread.size() > DivideUp(engine.micro_batch(), 2)) {
    const BatchItem item{&window_.cache, std::min(unread.size() - 1, engine.micro_batch())};
    window_.cache.Append(unread.first(item.tokens));
    co_yield ForwardPass{&engine, {&item, 1}};
    unread = unread.subspan(item.tokens);
  }
  TreeGrower grower(draft, sequence_, decoder_, pace_, engine, true);
  co_yield grower.Start(window_.cache, {unread.begin(), unread.end()}, &window_.cache);
  co_yield grower.Grow();
}

// It is one layer, and the product that gives the logits.
double MtpDrafter::StepSeconds(size_t sharers) const {
  const Engine& engine = sequence_.plan->engine();
  const ModelInfo& info = engine.info();
  const double share = static_cast<double>(info.vocabulary * info.width) / static_cast<double>(info.parameters) +
                       1 / static_cast<double>(llama_model_n_layer(&engine.weights()));
  return static_cast<double>(sharers) * std::min(share, 1.0) * engine.costs().Seconds({});
}

Passes MtpDrafter::Propose(Draft& draft) {
  const TokenCache& cache = sequence_.cache;
  if (tokens_.size() == 0 || tokens_.end + 1 != cache.tokens_seen() + draft.owed()) co_return;
  const auto newest = std::span(cache.tokens()).last(SaturatingSub(tokens_.size(), draft.owed()));
  std::vector<Token> text(newest.begin(), newest.end());
  std::ranges::copy(draft.TextTo(0), std::back_inserter(text));
  const Draft::Terms& terms = draft.terms();
  const double step_price = terms.rate * StepSeconds(terms.sharers);
  Engine& engine = sequence_.plan->engine();
  Sampler sampler = decoder_.sampler();
  engine.UseMtpHead([&](MtpHead& head) {
    const int32_t position = cache.next_position() + static_cast<int32_t>(draft.owed() - tokens_.size());
    std::span<const float> logits = head.Start(std::span(text).last(tokens_.size()), hidden_, position);
    for (size_t node = 0, depth = 1;; ++depth) {
      const Sampler::Guess guess = sampler.GuessFrom(logits);
      const std::optional<size_t> next = AddGuess(draft, node, guess, pace_, engine.vocabulary()).token;
      if (!next || depth == std::min(terms.depth, MtpHead::kMostSteps)) return;
      node = *next;
      if (draft.nodes()[node].chance * pace_.acceptance() < draft.PriceBelow(node) + step_price ||
          !sampler.Accept(guess.token))
        return;
      logits = head.Step(guess.token);
    }
  });
}

void MtpDrafter::Note(size_t first, size_t count, std::span<const float> hidden) {
  if (first != tokens_.end || hidden.empty()) {
    hidden_.clear();
    tokens_ = {first, first};
  }
  if (hidden.empty()) return;
  hidden_.insert(hidden_.end(), hidden.begin(), hidden.end());
  tokens_.end += count;
  const size_t dropped = SaturatingSub(tokens_.size(), MtpHead::kMostPairs);
  hidden_.erase(hidden_.begin(), hidden_.begin() + static_cast<ptrdiff_t>(dropped * hidden.size() / count));
  tokens_.begin += dropped;
}

}  // namespace kvsift
