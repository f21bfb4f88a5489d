// Many rounds of merging on quantised pages, against the same rounds on f32 pages.
#include "support/toy_attention.h"

namespace kvsift {
namespace {

constexpr LayerShape kShape{1, 1, 64, 64, 0.125F};
constexpr size_t kBudget = 128;
constexpr size_t kChunk = 32;

/// Reads `rounds` chunks, and cuts after each. Both caches keep the same entries, and each merges its own. Gives the
/// error of the quantised values over their size.
double ValueError(const Method& method, CacheType type, size_t rounds, bool has_residuals) {
  std::mt19937 random(1);
  TokenCache exact = EmptyCache({{kShape}, CacheType::kF32, CacheType::kF32, 0, true});
  TokenCache rounded = EmptyCache({{kShape}, CacheType::kF32, type, 0, true, {}, 0, false, has_residuals});
  const HeadId id = exact.heads().Id(0, 0);
  for (size_t round = 0; round <= rounds; ++round) {
    const LayerInput input = RandomInput(kShape, round == 0 ? kBudget : kChunk, random);
    for (TokenCache* cache : {&exact, &rounded}) {
      Forward(*cache, {input});
      GateState gates;
      const Cut cut{.keep = kBudget, .moment = Moment::kDecoding, .passes = kChunk};
      cache->heads().Apply(Decide(method, cache->heads(), cut, gates, Serially), Serially);
    }
  }
  EXPECT_EQ(Sources(rounded), Sources(exact));
  const Matrix expected = HeadView(exact.heads(), id).Values({0, kBudget});
  const Matrix got = HeadView(rounded.heads(), id).Values({0, kBudget});
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < kBudget * kShape.value_size; ++i) {
    error += std::pow(got[i / 64][i % 64] - expected[i / 64][i % 64], 2);
    size += std::pow(expected[i / 64][i % 64], 2);
  }
  return std::sqrt(error / size);
}

Method Built(const char* expression) { return BuildMethod(ParseExpression(expression), Compat::kNone); }

TEST(Merging, AThousandRoundsErrLikeAFew) {
  // With elastic's own scores, the oldest entries would stay and take no merges.
  Method anchors = Built("random");
  anchors.merge_policy = Built("elastic").merge_policy;
  for (const Method& method : {anchors, Built("merging(random)"), Built("cam(random)")}) {
    for (const CacheType type : {CacheType::kQ8, CacheType::kQ4}) {
      const double once = ValueError(method, type, 0, false);
      const double error = ValueError(method, type, 1000, method.merge_policy->adds_to_values);

      EXPECT_LT(error, 2 * once) << CacheTypeName(type);
    }
  }
}

}  // namespace
}  // namespace kvsift
