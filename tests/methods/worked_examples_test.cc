// Each method on a few tokens, against results worked out from its formula.
#include "eval/query_direction.h"
#include "methods/files/side_file.h"
#include "support/files.h"
#include "support/toy_attention.h"

namespace kvsift {
namespace {

using testing::ElementsAre;

const Grid kFlat = {std::vector<float>(10, 1)};
const Grid kTwoQueryHeads = {{4, 1, 1, 8, 1, 1, 2, 1, 1, 1}, {4, 1, 1, 1, 1, 6, 1, 1, 1, 1}};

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
  EXPECT_THAT(
      Toy("snapkv(2, 3, pool=max)", kTwoQueryHeads).Scores(),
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

Toy TwoLayers(std::string_view expression, Compat compat = Compat::kNone) {
  return {expression,
          {1, 1, 1, 1, 1},
          {ToyInput({{12, 1, 1, 1, 1, 1, 1, 2, 4, 16}}), ToyInput({{2, 1, 1, 12, 12, 1, 1, 2, 4, 4}})},
          compat};
}

float Laziness(const Toy& toy, size_t layer) {
  const Ranking ranking{HeadView(toy.cache.heads(), toy.cache.heads().Id(layer, 0))};
  Gate::Verdict verdict;
  toy.method.gate->Judge({&ranking, 1}, false, {&verdict, 1});
  return verdict.laziness;
}

TEST(SimLayerKv, CutsOnlyTheLazyLayer) {
  Toy toy = TwoLayers("simlayerkv(0.8, n_recent=3, n_initial=1)");
  EXPECT_THAT((std::vector{Laziness(toy, 0), Laziness(toy, 1)}), Near({0.85, 0.30}));
  EXPECT_THAT(toy.Keep(kKeepAll), ElementsAre(0, 7, 8, 9));
  EXPECT_EQ(toy.cache.heads().entries(), 14);
}

TEST(SimLayerKv, CompatScoresAndKeepsAsKvpressDoes) {
  Toy toy = TwoLayers("simlayerkv(0.8, n_recent=3, n_initial=1)", Compat::kKvpress);
  EXPECT_THAT((std::vector{Laziness(toy, 0), Laziness(toy, 1)}), Near({0.475, 0.225}));
  EXPECT_THAT(toy.Keep(kKeepAll), testing::SizeIs(10));
  EXPECT_THAT(TwoLayers("simlayerkv(0.4, n_recent=3, n_initial=1)", Compat::kKvpress).Keep(kKeepAll),
              ElementsAre(0, 8, 9));
}

TEST(SimLayerKv, ARatioTakesTheLaziestLayersThatReachIt) {
  for (const auto& [ratio, entries] : {std::pair{0.3, 14}, std::pair{0.31, 8}}) {
    Toy toy = TwoLayers("simlayerkv(n_recent=3, n_initial=1)");
    EXPECT_THAT(toy.Remove(ratio), ElementsAre(0, 7, 8, 9));
    EXPECT_EQ(toy.cache.heads().entries(), entries);
  }
}

TEST(DuoAttention, TheLowestGatesOfAllLayersStream) {
  const TemporaryFile table("gates.TSV",
                            "\xEF\xBB\xBF"
                            "0.9\t0.1\r\n\r\n0.4\t1.2\r\n");
  const std::vector<float> ones(20, 1);
  Toy toy("duoattention('" + table.path + "', 0.5, 1, 3)", {2, 1, 1, 1, 1}, {2, {ones, ones, ones}});
  toy.Keep(kKeepAll);
  EXPECT_THAT(Sources(toy.cache, 0, 1), ElementsAre(0, 7, 8, 9));
  EXPECT_THAT(Sources(toy.cache, 1, 0), ElementsAre(0, 7, 8, 9));
  EXPECT_EQ(toy.cache.heads().entries(), 28);
}

TEST(Finch, CarriesWhatTheQuestionAttendsToFromChunkToChunk) {
  Toy toy("finch", {{6, 1, 3, 2}});
  toy.cache.heads().signals().ResizeRings(toy.method.protection.recent = 2, 0);
  const auto probe = [&](size_t quota, const std::vector<float>& expected) {
    Forward(toy.cache, {ToyInput({{1, 1}})});
    std::vector<float> scores = toy.Scores();
    scores.resize(expected.size());
    EXPECT_THAT(scores, Near(expected));
    toy.Keep(quota + 2);
    toy.cache.Retract(2);
    return Sources(toy.cache);
  };
  EXPECT_THAT(probe(2, {2.4396, 0.4066, 1.2198, 0.8132}), ElementsAre(0, 2));
  Forward(toy.cache, {ToyInput({{5, 1, 1, 4}})});
  EXPECT_THAT(probe(3, {2.0909, 1.0455, 1.7424, 0.3485, 0.3485, 1.3939}), ElementsAre(0, 4, 7));
}

TEST(Finch, TheRowFactorCanChangeTheOrder) {
  // Query 4 reads the first channel and query 5 the second, which hold the logarithms of their rows of attention.
  LayerInput input = ToyInput({{0.5, 0.1, 0.1, 0.1, 0.2, 1}, {0.05, 0.4, 0.1, 0.1, 0.15, 0.2}});
  input.queries = {0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1};
  const auto first_scores = [&](std::string_view expression) {
    Toy toy(expression, {1, 1, 2, 1, 1}, {input});
    toy.cache.Retract(6);
    toy.cache.heads().signals().ResizeRings(2, 0);
    Forward(toy.cache, {input});
    return std::vector{toy.Scores()[0], toy.Scores()[1]};
  };
  EXPECT_THAT(first_scores("finch(normalize_scores=false)"), Near({0.275, 0.25}));
  EXPECT_THAT(first_scores("finch"), Near({1.40, 1.45}));
}

TEST(QFilters, KeepTheKeysAlongTheQueriesDirection) {
  for (const float sign : {1.0F, -1.0F}) {
    QueryDirection direction(2);
    for (const auto& query : Grid{{2, 1}, {2, -1}, {3, 0}, {1, 0}, {4, 1}, {4, -1}}) {
      direction.Add(std::vector{sign * query[0], sign * query[1]});
    }
    EXPECT_THAT(direction.Find(), Near({sign, 0}));
    const TemporaryFile file(
        "filters.json", SerializeSideFile({.filters = {{direction.Find()}}}, {.fingerprint = [] { return "toy"; }}));
    const std::vector<float> keys = {3, 0, -1, 2, 0.5, 5, 2, -2, -4, 0, 1, 1};
    EXPECT_THAT(Toy("qfilter('" + file.path + "')", {1, 1, 2, 2, 1}, {{keys, keys, keys}}).Remove(0.5),
                sign > 0 ? ElementsAre(0U, 3U, 5U) : ElementsAre(1U, 2U, 4U));
  }
}

TEST(QFilters, TheDirectionIsNotTheMean) {
  QueryDirection direction(2);
  for (const auto& query : Grid{{5, 0}, {-4, 0}, {0, 3}}) direction.Add(query);
  EXPECT_THAT(direction.Find(), Near({1, 0}));
}

const Grid kElasticWeights = {{4, 1, 8, 1, 1, 8, 1, 6, 1, 1}};

TEST(Elastic, MergesIntoTheEntriesWithTheMostMass) {
  Toy toy("elastic(distance=2)", kElasticWeights);
  EXPECT_THAT(toy.Scores(), Near({3.3880, .5970, 3.1760, .3201, .2487, 1.4559, .1385, .5810, .0635, .0312}));
  EXPECT_THAT(toy.Remove(0.5), ElementsAre(0, 1, 2, 5, 9));
  EXPECT_THAT(toy.Values(), Near({0, 10, 25, 60, 90}));
  // A second round weighs each entry by its tokens, and so gives the plain mean of tokens 1 to 8.
  EXPECT_THAT(toy.Keep(3), ElementsAre(0, 2, 9));
  EXPECT_THAT(toy.Values(), Near({0, 45, 90}));

  Toy dropping("elastic(merge=false)", kElasticWeights);
  dropping.Remove(0.5);
  EXPECT_THAT(dropping.Values(), Near({0, 10, 20, 50, 90}));
}

using Steps = std::vector<std::vector<uint32_t>>;

Steps DecodeFourTokens(std::string_view expression) {
  Toy toy(expression, kElasticWeights);
  Steps steps = {toy.Remove(0.5)};
  while (steps.size() < 5) {
    Forward(toy.cache, {ToyInput({{1}})});
    steps.push_back(toy.Remove(0.5, Moment::kDecoding));
  }
  return steps;
}

TEST(WhileDecoding, EachMethodEvictsByItsOwnRule) {
  EXPECT_EQ(DecodeFourTokens("elastic(distance=2)"), (Steps{{0, 1, 2, 5, 9},
                                                            {0, 1, 2, 5, 9, 10},
                                                            {0, 1, 2, 9, 10, 11},
                                                            {0, 1, 2, 9, 10, 11, 12},
                                                            {0, 1, 2, 10, 11, 12, 13}}));
  EXPECT_EQ(DecodeFourTokens("local"), (Steps{{0, 6, 7, 8, 9},
                                              {0, 6, 7, 8, 9, 10},
                                              {0, 7, 8, 9, 10, 11},
                                              {0, 7, 8, 9, 10, 11, 12},
                                              {0, 8, 9, 10, 11, 12, 13}}));
  EXPECT_EQ(DecodeFourTokens("h2o-elastic"), (Steps{{0, 1, 2, 5, 9},
                                                    {0, 1, 2, 5, 9, 10},
                                                    {0, 1, 2, 5, 9, 11},
                                                    {0, 1, 2, 5, 9, 11, 12},
                                                    {0, 1, 2, 5, 9, 11, 13}}));
  EXPECT_THAT(DecodeFourTokens("h2o")[0], ElementsAre(0, 2, 5, 8, 9));
}

}  // namespace
}  // namespace kvsift
