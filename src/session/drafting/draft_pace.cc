#include "session/drafting/draft_pace.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace kvsift {
namespace {

/// Where each kind of lead ends, in logits.
constexpr std::array kLeads = {0.25F, 0.5F, 1.0F, 2.0F, 4.0F};
constexpr double kRoundFade = 0.85;
constexpr double kVerdictFade = 0.98;
/// What a token adds to an exact pass, in draft steps: for the weights, and for as many bytes of entries.
constexpr double kWeightsCost = 0.25;
constexpr double kEntriesCost = 0.45;
/// How much faster memory streams than an SSD.
constexpr double kMemoryOverDisk = 14;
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

double DraftPace::PassCost(PassBytes pass, double steps) const {
  const auto reckoned = [&](double disk, double tokens) {
    return std::hypot(disk, 1 + pass.all + tokens * (kWeightsCost + kEntriesCost * pass.all));
  };
  const double disk = kMemoryOverDisk * pass.streamed;
  if (timed_rounds_ == 0) return reckoned(disk, steps);
  const double usual_steps = timed_steps_ / timed_rounds_;
  const double measured = pass_seconds_ / draft_seconds_ * usual_steps;
  const double error = measured / reckoned(disk, usual_steps);
  return reckoned(error > kFarOut || error < 1 / kFarOut ? measured : disk, steps);
}

bool DraftPace::GoesOn(size_t steps, double survival, PassBytes pass) const {
  const double usual = std::reduce(accepted_.begin(), accepted_.end()) / std::reduce(judged_.begin(), judged_.end());
  const double verified_cost = (rounds_ * PassCost(pass, steps_ / rounds_) + steps_) / tokens_;
  const auto so_far = static_cast<double>(steps);
  return survival * usual * verified_cost > 1 + PassCost(pass, so_far + 1) - PassCost(pass, so_far);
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
