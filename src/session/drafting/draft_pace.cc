#include "session/drafting/draft_pace.h"

#include <algorithm>
#include <cmath>

namespace kvsift {
namespace {

constexpr double kLeastError = 0.01;
constexpr double kVerdictFade = 0.99;
constexpr double kRoundFade = 0.7;
constexpr double kRateFade = 0.9;

double ErrorAt(size_t index) { return std::ldexp(kLeastError, static_cast<int>(index)); }

/// Fitted to real drafts. Large errors let more than two tokens compete.
DraftPace::Chances ChancesUnder(double error, size_t sureness) {
  const double lead =
      0.75 * (sureness < Sampler::kErrors.size() ? Sampler::kErrors[sureness] : 2 * Sampler::kErrors.back());
  const double crowd = error / (error + 2);
  const double wrong = (0.5 + 0.5 * crowd) * std::pow(1 + lead / (2.5 * error), -2.5);
  return {1 - wrong, wrong * (0.9 - 0.8 * crowd)};
}

}  // namespace

DraftPace::DraftPace(double error, double acceptance) : accepted_(acceptance * kFirstVerdicts) {
  for (size_t index = 0; index < evidence_.size(); ++index)
    evidence_[index] = -std::abs(std::log2(ErrorAt(index) / error));
}

DraftPace::Chances DraftPace::ChancesOf(size_t sureness) const {
  const double most = std::ranges::max(evidence_);
  Chances sum{0, 0};
  double total = 0;
  for (size_t index = 0; index < evidence_.size(); ++index) {
    const double weight = std::exp(evidence_[index] - most);
    const Chances own = ChancesUnder(ErrorAt(index), sureness);
    sum = {sum.token + weight * own.token, sum.rival + weight * own.rival};
    total += weight;
  }
  return {sum.token / total, sum.rival / total};
}

void DraftPace::NoteVerdict(size_t sureness, bool is_accepted) {
  for (size_t index = 0; index < evidence_.size(); ++index) {
    const double chance = ChancesUnder(ErrorAt(index), sureness).token;
    evidence_[index] = kVerdictFade * evidence_[index] + std::log(is_accepted ? chance : 1 - chance);
  }
  accepted_ = kVerdictFade * accepted_ + (is_accepted ? 1 : 0);
  judged_ = kVerdictFade * judged_ + 1;
}

void DraftPace::NoteSteps(size_t steps, size_t depth) {
  steps_ = kRoundFade * steps_ + static_cast<double>(steps);
  depth_ = kRoundFade * depth_ + static_cast<double>(std::max(steps, depth));
}

double DraftPace::RateAtMost(double forecast) const {
  return seconds_ > 0 ? std::min(forecast, gained_ / seconds_) : forecast;
}

void DraftPace::NoteRound(size_t gained, double seconds) {
  gained_ = kRateFade * gained_ + static_cast<double>(gained);
  seconds_ = kRateFade * seconds_ + seconds;
}

}  // namespace kvsift
