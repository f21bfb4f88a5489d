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

TEST(PassCosts, TokensAreNotFreeInAPassThatWaitsALittle) {
  PassCosts costs = NewCosts();
  const auto seconds = [&](double tokens) {
    return costs.Seconds({.generated = tokens, .streamed_bytes = kCacheBytes});
  };
  costs.SetDiskSpeed(1e15);
  const double arithmetic = seconds(20);
  const double token = seconds(21) - arithmetic;
  for (int pass = 0; pass < 10; ++pass)
    costs.Note({.generated = 20, .streamed_bytes = kCacheBytes}, 1.25 * arithmetic, 0.25 * arithmetic);
  EXPECT_NEAR(seconds(20) / arithmetic, 1.25, 0.02);
  EXPECT_GT(seconds(21) - seconds(20), token / 2);
}

}  // namespace
}  // namespace kvsift
