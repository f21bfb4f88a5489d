#include "eval/speed/chance_rounds.h"

#include "base/strings.h"
#include "kvsift/error.h"
#include "session/residency.h"

namespace kvsift {
namespace {

constexpr size_t kRoundTokens = 24;

}  // namespace

ChanceRounds::ChanceRounds(const Plan& plan, double acceptance) : acceptance_(acceptance) {
  if (!(acceptance >= 0 && acceptance < 1)) throw InputError("--accept must be at least 0 and below 1.");
  if (!plan.verifies || !plan.recalls() || plan.engine().needs_equal_items())
    throw InputError("--accept needs the default method, and a model with no recurrent layers.");
}

std::string ChanceRounds::name() const { return Cat("exact, with ", 100 * acceptance_, "% of drafts accepted"); }

size_t ChanceRounds::Round(Sequence& sequence, std::span<const Token> tokens) {
  Engine& engine = sequence.plan->engine();
  if (tokens.size() > 1) {
    TokenCache draft = sequence.cache.WithoutFull();
    for (const Token& token : tokens.first(tokens.size() - 1)) {
      draft.Append({&token, 1});
      const BatchItem item{&draft, 1, &sequence.logits};
      engine.Forward({&item, 1}, {}, TokenRole::kDraft);
    }
  }
  BatchItem item{&sequence.cache, tokens.size(), &sequence.logits};
  Drive(Residency(sequence).Prepare(item, Purpose::kStep));
  item.tentative = item.drafted = tokens.size() - 1;
  sequence.Append(tokens, {}, TokenRole::kReply);
  engine.Forward({&item, 1}, {}, TokenRole::kReply);
  const size_t kept = 1 + std::min(item.drafted, std::geometric_distribution<size_t>(1 - acceptance_)(random_));
  sequence.cache.Retract(tokens.size() - kept);
  sequence.cache.Commit();
  return kept;
}

void ChanceRounds::Decode(Sequence& sequence, std::span<const Token> tokens, const std::function<void()>& on_token) {
  while (!tokens.empty()) {
    const size_t most =
        std::min({kRoundTokens, Residency(sequence).RoundTokens(), sequence.plan->engine().pass_outputs()});
    const size_t kept =
        Round(sequence, tokens.first(sequence.working_set.is_chosen() ? std::min(most, tokens.size()) : 1));
    for (size_t token = 0; token < kept; ++token) on_token();
    tokens = tokens.subspan(kept);
  }
}

}  // namespace kvsift
