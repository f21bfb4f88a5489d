#include "methods/selectors/top.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <ranges>
#include <tuple>

namespace kvsift {

std::vector<Candidate> Candidates(const Ranking& ranking) {
  std::vector<Candidate> candidates;
  candidates.reserve(ranking.head.size() - ranking.protected_count);
  for (uint32_t slot = 0; slot < ranking.head.size(); ++slot) {
    if (ranking.is_protected[slot] != 0) continue;
    const float score =
        std::isnan(ranking.scores[slot]) ? -std::numeric_limits<float>::infinity() : ranking.scores[slot];
    candidates.push_back(
        {score, static_cast<uint32_t>(ranking.head.source(slot)), slot, static_cast<uint32_t>(ranking.head.head())});
  }
  return candidates;
}

std::span<Candidate> MoveBestToFront(std::span<Candidate> candidates, size_t count) {
  const std::span<Candidate> best = candidates.first(std::min(count, candidates.size()));
  std::ranges::nth_element(candidates, candidates.begin() + std::ssize(best),
                           [](const Candidate& a, const Candidate& b) {
                             return std::tie(a.score, a.source, a.head) > std::tie(b.score, b.source, b.head);
                           });
  return best;
}

std::vector<uint32_t> SelectTop(const Ranking& ranking, size_t count) {
  std::vector<Candidate> candidates = Candidates(ranking);
  return SlotsWithProtected(ranking, MoveBestToFront(candidates, SaturatingSub(count, ranking.protected_count)));
}

std::vector<uint32_t> SlotsWithProtected(const Ranking& ranking, std::span<const Candidate> winners) {
  std::vector<uint8_t> stays = ranking.is_protected;
  for (const Candidate& winner : winners) stays[winner.slot] = 1;
  std::vector<uint32_t> slots;
  for (uint32_t slot = 0; slot < stays.size(); ++slot) {
    if (stays[slot] != 0) slots.push_back(slot);
  }
  return slots;
}

std::vector<uint32_t> OtherSlots(std::span<const uint32_t> kept, size_t size) {
  std::vector<uint32_t> others;
  std::ranges::set_difference(std::views::iota(uint32_t{0}, static_cast<uint32_t>(size)), kept,
                              std::back_inserter(others));
  return others;
}

}  // namespace kvsift
