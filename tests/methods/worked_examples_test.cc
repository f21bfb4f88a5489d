// Each method on a few tokens, against results worked out from its formula.
#include "support/toy_attention.h"

namespace kvsift {
namespace {

using testing::ElementsAre;

const Matrix kFlat = {std::vector<float>(10, 1)};
const Matrix kTwoQueryHeads = {{4, 1, 1, 8, 1, 1, 2, 1, 1, 1}, {4, 1, 1, 1, 1, 6, 1, 1, 1, 1}};

TEST(StreamingLlm, KeepsSinksAndSlides) {
  Toy toy("streamingllm(n_sink=2)", kFlat);
  EXPECT_THAT(toy.Remove(0.5), ElementsAre(0, 1, 7, 8, 9));
  Forward(toy.cache, {ToyInput({{1}})});
  EXPECT_THAT(toy.Keep(5), ElementsAre(0, 1, 8, 9, 10));
}

TEST(StreamingLlm, ASmallCountDoesNotCutIntoTheProtected) {
  EXPECT_THAT(Toy("streamingllm", kFlat).Remove(0.7), ElementsAre(0, 1, 2, 3, 9));
}

TEST(SnapKv, PoolsTheWindowsVotes) {
  Toy pooled("snapkv(window_size=2, kernel_size=3)", kTwoQueryHeads);
  EXPECT_THAT(pooled.Scores(), Near({.0883, .1060, .1099, .1099, .1576, .1088, .1088, .0435, 0, 0}));
  EXPECT_THAT(pooled.Remove(0.5), ElementsAre(2, 3, 4, 8, 9));
  Toy plain("snapkv(window_size=2, kernel_size=1)", kTwoQueryHeads);
  EXPECT_THAT(plain.Scores(), Near({.2120, .0530, .0530, .2238, .0530, .1960, .0774, .0530, 0, 0}));
  EXPECT_THAT(plain.Remove(0.5), ElementsAre(0, 3, 5, 8, 9));
}

TEST(SnapKv, MaxPoolsEachQueryHeadBeforeTheMean) {
  // The two queries see totals of 20 and 21 in one head, and of 17 and 18 in the other.
  const auto mean = [](float a, float b) { return (a * (1.F / 20 + 1.F / 21) + b * (1.F / 17 + 1.F / 18)) / 4; };
  EXPECT_THAT(Toy("snapkv(2, 3, pool=max)", kTwoQueryHeads).Scores(),
              Near({mean(4, 4), mean(4, 4), mean(8, 1), mean(8, 1), mean(8, 6), mean(2, 6), mean(2, 6), mean(2, 1), 0, 0}));
}

Toy KnormToy(Compat compat = Compat::kNone) {
  const std::vector<float> keys = {1, 0, 3, 4, 0, 2, 6, 8, 2, 0, 0, 3, 5, 12};
  return {"knorm(skip_layers=[])", {1, 1, 2, 2, 1}, {{keys, keys, keys}}, compat};
}

TEST(Knorm, KeepsTheSmallestKeys) {
  EXPECT_THAT(KnormToy().Scores(), Near({-1, -5, -2, -10, -2, -3, -13}));
  EXPECT_THAT(KnormToy().Remove(0.5), ElementsAre(0, 2, 4, 5));
  EXPECT_THAT(KnormToy(Compat::kKvpress).Remove(0.5), ElementsAre(0, 2, 4));
  EXPECT_THAT(KnormToy().Keep(2), ElementsAre(0, 4));
}

TEST(Protection, OutranksAnyScoreAndNanRanksLast) {
  EXPECT_THAT(KnormToy().Keep(2, {{6, 7}}), ElementsAre(0, 6));
  const std::vector<float> keys = {9, NAN, 8};
  EXPECT_THAT(Toy("knorm([])", {1, 1, 1, 1, 1}, {{keys, keys, keys}}).Keep(2), ElementsAre(0, 2));
}

TEST(AdaKv, HeadsCompeteAboveTheirFloor) {
  const std::vector<float> keys = {1, 16, 2, 15, 3, 14, 4, 13, 5, 12, 6, 11};
  const auto kept = [&](std::string_view expression) {
    Toy toy(expression, {2, 1, 1, 1, 1}, {{keys, keys, keys}});
    toy.Keep(3);
    return std::vector{Sources(toy.cache, 0, 0), Sources(toy.cache, 0, 1)};
  };
  EXPECT_THAT(kept("adakv(knorm([]), 0.7)"), ElementsAre(ElementsAre(0, 1, 2, 3), ElementsAre(4, 5)));
  EXPECT_THAT(kept("adakv(knorm([]), 0)"), ElementsAre(ElementsAre(0, 1, 2, 3, 4), ElementsAre(5)));
}

}  // namespace
}  // namespace kvsift
