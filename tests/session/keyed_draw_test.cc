#include "runtime/keyed_draw.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

namespace kvsift {
namespace {

std::vector<llama_token_data> TwentyCandidates() {
  std::vector<llama_token_data> candidates(20);
  for (llama_token id = 0; id < 20; ++id) candidates[id] = {id, static_cast<float>(id) / -5, 0};
  return candidates;
}

TEST(KeyedDraw, HasTheDistributionOfLlamaCppsDraw) {
  const std::unique_ptr<llama_sampler, void (*)(llama_sampler*)> stock(llama_sampler_init_dist(1), llama_sampler_free);
  for (uint32_t DrawKey::* varied : {&DrawKey::seed, &DrawKey::position, &DrawKey::attempt}) {
    std::vector<double> ours(20);
    std::vector<double> theirs(20);
    for (DrawKey key{}; key.*varied < 50'000; ++(key.*varied)) {
      std::vector<llama_token_data> candidates = TwentyCandidates();
      llama_token_data_array array{candidates.data(), candidates.size(), -1, false};
      llama_sampler_apply(stock.get(), &array);
      ++theirs[candidates[array.selected].id];
      ++ours[candidates[KeyedDraw(candidates, key)].id];
    }
    double chi_squared = 0;
    for (size_t id = 0; id < ours.size(); ++id)
      chi_squared += std::pow(ours[id] - theirs[id], 2) / (ours[id] + theirs[id]);
    // The 99.9th percentile, with 19 degrees of freedom.
    EXPECT_LT(chi_squared, 43.8);
  }
}

TEST(KeyedDraw, DoesNotDependOnTheOrderOfTheCandidates) {
  std::vector<llama_token_data> candidates = TwentyCandidates();
  EXPECT_EQ(KeyedDraw(candidates, {}), -1);
  for (llama_token_data& candidate : candidates) candidate.p = std::exp(candidate.logit);
  const std::vector<llama_token_data> reversed(candidates.rbegin(), candidates.rend());
  for (DrawKey key{}; key.seed < 200; ++key.seed)
    EXPECT_EQ(candidates[KeyedDraw(candidates, key)].id, reversed[KeyedDraw(reversed, key)].id);
}

}  // namespace
}  // namespace kvsift
