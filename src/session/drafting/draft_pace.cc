#include "session/drafting/draft_pace.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace kvsift {
namespace {

/// Where each kind of lead ends, in logits.
constexpr std::array kLeads = {0.25F, 0.5F, 1.0F, 2.0F, 4.0F};
constexpr double kRoundFade = 0.85;
constexpr double kVerdictFade = 0.98;
/// A drafted token costs its own step, and its part of the exact pass.
constexpr double kTokenCost = 1.4;
/// How much faster memory streams than an SSD.
constexpr double kMemoryOverDisk = 10;
constexpr double kFarOut = 4;

}  // namespace

size_t DraftPace::KindOf(Token token, std::span<const float> logits) {
  const auto highest = [](std::span<const float> some) {
    return std::reduce(some.begin(), some.end(), std::numeric_limits<float>::lowest(),
                       [](float a, float b) { return std::max(a, b); });
  };
  const float rival = std::max(highest(logits.first(token)), highest(logits.subspan(token + 1)));
  return std::ranges::upper_bound(kLeads, logits[token] - rival) - kLeads.begin();
}

double DraftPace::EntriesCost(PassBytes pass) const {
  const double reckoned = std::max(kMemoryOverDisk * pass.streamed, pass.all);
  if (timed_rounds_ == 0) return reckoned;
  const double measured = (pass_seconds_ / draft_seconds_ - (kTokenCost - 1)) * timed_steps_ / timed_rounds_;
  return measured > kFarOut * (reckoned + 1) || measured < reckoned / kFarOut - 1 ? std::max(measured, 0.0) : reckoned;
}

bool DraftPace::GoesOn(double survival, PassBytes pass) const {
  const double usual = std::reduce(accepted_.begin(), accepted_.end()) / std::reduce(judged_.begin(), judged_.end());
  const double verified_cost = (rounds_ * (EntriesCost(pass) + 1) + steps_ * kTokenCost) / tokens_;
  return survival * usual * verified_cost > kTokenCost;
}

void DraftPace::NoteVerdict(size_t kind, bool is_accepted) {
  accepted_[kind] = kVerdictFade * accepted_[kind] + (is_accepted ? 1 : 0);
  judged_[kind] = kVerdictFade * judged_[kind] + 1;
}

void DraftPace::NoteRound(size_t steps, size_t tokens, double draft_seconds, double pass_seconds) {
  if (steps == 0) return;
  const auto add = [](double& sum, auto more) { sum = kRoundFade * sum + static_cast<double>(more); };
  add(rounds_, 1);
  add(steps_, steps);
  add(tokens_, tokens);
  add(timed_rounds_, 1);
  add(timed_steps_, steps);
  add(draft_seconds_, draft_seconds);
  add(pass_seconds_, pass_seconds);
}

}  // namespace kvsift
