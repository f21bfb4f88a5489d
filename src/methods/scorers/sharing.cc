#include "methods/scorers/sharing.h"

#include <unordered_map>

namespace kvsift {

void ShareScores(std::span<Ranking> heads) {
  struct Sum {
    double score = 0;
    double heads = 0;
  };
  std::unordered_map<size_t, Sum> sums(heads.front().head.size());
  for (const Ranking& ranking : heads) {
    for (size_t slot = 0; slot < ranking.head.size(); ++slot) {
      Sum& sum = sums[ranking.head.source(slot)];
      sum = {sum.score + ranking.scores[slot], sum.heads + 1};
    }
  }
  for (Ranking& ranking : heads) {
    for (size_t slot = 0; slot < ranking.head.size(); ++slot) {
      const Sum& sum = sums[ranking.head.source(slot)];
      ranking.scores[slot] = static_cast<float>(sum.score / sum.heads);
    }
  }
}

}  // namespace kvsift
