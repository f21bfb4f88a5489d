#include "runtime/pass_costs.h"

#include <gtest/gtest.h>

namespace kvsift {
namespace {

constexpr double kCacheBytes = 1e9;

PassCosts NewCosts() {
  const LayerShape layer{4, 4, 64, 64, 0.125F};
  return {{.threads = 2, .parameters = 350'000'000, .weight_bytes = 370'000'000}, {&layer, 1}};
}

TEST(PassCosts, ShortReadsDoNotMakeALongOneSeemSlow) {
  PassCosts costs = NewCosts();
  for (int pass = 0; pass < 20; ++pass) costs.Note({.streamed_bytes = 1e5}, 0.03, 0.01);
  const PassLoad whole{.streamed_bytes = kCacheBytes};
  costs.Note(whole, 1, 0.9);
  EXPECT_NEAR(costs.Seconds(whole), 1, 0.1);
}

TEST(PassCosts, TokensAreNotFreeInAPassThatHardlyWaits) {
  PassCosts costs = NewCosts();
  // Each token takes 50 ms, and the disk adds a twentieth.
  const auto load = [](double tokens) { return PassLoad{.generated = tokens, .streamed_bytes = kCacheBytes}; };
  for (int pass = 0; pass < 60; ++pass) {
    const double tokens = 10 + 10 * (pass % 3);
    costs.Note(load(tokens), 0.1 + 0.0525 * tokens, 0.0025 * tokens);
  }
  EXPECT_NEAR(costs.Seconds(load(21)) - costs.Seconds(load(20)), 0.05, 0.015);
}

}  // namespace
}  // namespace kvsift
