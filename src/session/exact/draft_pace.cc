#include "session/exact/draft_pace.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace kvsift {
namespace {

/// Where each kind of lead ends, in logits.
constexpr std::array kLeads = {0.25F, 0.5F, 1.0F, 2.0F, 4.0F};
constexpr double kRoundFade = 0.85;
constexpr double kVerdictFade = 0.98;
/// A drafted token also lengthens the exact pass, by about this share of its own step.
constexpr double kVerifyingShare = 0.25;
/// Before any round has been timed: a step's cost over that of a verified token.
constexpr double kUsualCost = 0.4;

}  // namespace

size_t DraftPace::KindOf(Token token, std::span<const float> logits) {
  const auto highest = [](std::span<const float> some) {
    return std::reduce(some.begin(), some.end(), std::numeric_limits<float>::lowest(),
                       [](float a, float b) { return std::max(a, b); });
  };
  const float rival = std::max(highest(logits.first(token)), highest(logits.subspan(token + 1)));
  return std::ranges::upper_bound(kLeads, logits[token] - rival) - kLeads.begin();
}

bool DraftPace::GoesOn(double survival) const {
  const double usual = std::reduce(accepted_.begin(), accepted_.end()) / std::reduce(judged_.begin(), judged_.end());
  if (steps_ == 0 || tokens_ == 0) return survival * usual > kUsualCost;
  return survival * usual * seconds_ / tokens_ > (1 + kVerifyingShare) * draft_seconds_ / steps_;
}

void DraftPace::NoteVerdict(size_t kind, bool is_accepted) {
  accepted_[kind] = kVerdictFade * accepted_[kind] + (is_accepted ? 1 : 0);
  judged_[kind] = kVerdictFade * judged_[kind] + 1;
}

void DraftPace::NoteRound(size_t steps, double draft_seconds, size_t tokens, double seconds) {
  if (steps == 0) return;
  steps_ = kRoundFade * steps_ + static_cast<double>(steps);
  draft_seconds_ = kRoundFade * draft_seconds_ + draft_seconds;
  tokens_ = kRoundFade * tokens_ + static_cast<double>(tokens);
  seconds_ = kRoundFade * seconds_ + seconds;
}

}  // namespace kvsift
