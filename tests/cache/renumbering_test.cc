#include <complex>

#include "support/toy_attention.h"

namespace kvsift {
namespace {

/// Two heads whose keys are (1, 0) before a RoPE of one radian per position.
TokenCache UnitKeys(size_t tokens, CacheType type, double frequency = 1) {
  TokenCache cache = EmptyCache(
      {.layers = {{2, 1, 2, 2, 1}}, .key_type = type, .ropes = {{{frequency}}}, .has_moves = IsQuantized(type)});
  LayerInput input;
  for (size_t row = 0; row < 2 * tokens; ++row) {
    const size_t position = row / 2;
    input.keys.push_back(static_cast<float>(std::cos(frequency * static_cast<double>(position))));
    input.keys.push_back(static_cast<float>(std::sin(frequency * static_cast<double>(position))));
  }
  input.queries = input.values = input.keys;
  Forward(cache, {input});
  return cache;
}

std::vector<float> Keys(const TokenCache& cache, size_t head) {
  const PagedHead pages = cache.heads().Pages(cache.heads().Id(0, head));
  std::vector<float> keys(2 * pages.size);
  for (size_t slot = 0; slot < pages.size; ++slot) ReadKey(pages, slot, &keys[2 * slot]);
  return keys;
}

TEST(Renumbering, ClosesGapsAndAlignsRaggedHeadsOnTheRight) {
  TokenCache cache = UnitKeys(6, CacheType::kF32);
  cache.heads().Apply(std::vector<HeadEdit>{{Slots{0, 3, 5}}, {Slots{4}}}, Serially);
  const TokenCache fork = cache;
  cache.Renumber(3, 0, Serially);
  EXPECT_THAT(Keys(cache, 0), Near({1, 0, 0.5403, 0.8415, -0.4161, 0.9093}));
  EXPECT_THAT(Keys(cache, 1), Near({-0.4161, 0.9093}));
  EXPECT_THAT(Keys(fork, 0), Near({1, 0, -0.9900, 0.1411, 0.2837, -0.9589}));
}

TEST(Renumbering, SinksDoNotDriftOverThousandsOfMoves) {
  // One step turns this pair by less than f16 resolves, so rotating in place would leave it behind.
  constexpr double kSlow = 2e-4;
  TokenCache cache = UnitKeys(1, CacheType::kF16, kSlow);
  for (int32_t end = 2; end <= 5001; ++end) cache.Renumber(end, 1, Serially);
  EXPECT_THAT(Keys(cache, 0), testing::Pointwise(testing::FloatNear(5e-4), std::vector<float>{0.5403, 0.8415}));
}

TEST(Renumbering, QuantisedKeysAreRoundedOnceHoweverOftenTheyMove) {
  for (const CacheType type : {CacheType::kQ8, CacheType::kQ4}) {
    TokenCache cache = UnitKeys(40, type);
    const std::vector<float> written = Keys(cache, 0);
    for (int32_t end = 41; end <= 5040; ++end) cache.Renumber(end, 1, Serially);
    std::vector<float> expected;
    for (size_t i = 0; i < written.size(); i += 2) {
      const auto turned = std::complex<double>(written[i], written[i + 1]) * std::polar(1.0, 5000.0);
      expected.insert(expected.end(), {static_cast<float>(turned.real()), static_cast<float>(turned.imag())});
    }
    EXPECT_THAT(Keys(cache, 0), Near(expected));
  }
}

}  // namespace
}  // namespace kvsift
