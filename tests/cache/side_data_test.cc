// Narrow keys and signal tables.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "cache/evicting/head_view.h"
#include "support/caches.h"

namespace kvsift {
namespace {

constexpr LayerShape kSideShape{.kv_heads = 1, .group = 2, .key_size = 24, .value_size = 16, .scale = 0.2F};

template <typename T>
std::vector<T> SomeBelow(size_t count, std::mt19937& random) {
  std::vector<T> some = {0};
  for (size_t i = 1; i < count; ++i) {
    if (random() % 2 == 0) some.push_back(static_cast<T>(i));
  }
  return some;
}

RC_GTEST_PROP(NarrowKeys, AttendAsKeysWithZerosDoAndTakeLessMemory, (uint32_t seed, bool is_f16)) {
  std::mt19937 random(seed);
  const size_t tokens = 1 + random() % 400;
  const CacheType type = is_f16 ? CacheType::kF16 : CacheType::kF32;
  LayerInput prompt = RandomInput(kSideShape, tokens, random);
  TokenCache narrow = EmptyCache({{kSideShape}, type, type});
  Forward(narrow, {prompt});
  const TokenCache fork = narrow;
  const std::vector<uint16_t> channels = SomeBelow<uint16_t>(kSideShape.key_size, random);
  narrow.heads().Narrow({&channels, 1}, Serially);
  RC_ASSERT(fork.bytes() - narrow.bytes() ==
            RoundDown(tokens, kPageEntries) * (kSideShape.key_size - channels.size()) * ElementBytes(type));
  RC_ASSERT(HeadView(fork.heads(), fork.heads().Id(0, 0)).Keys({tokens - 1, tokens})[0].back() == prompt.keys.back());

  for (size_t i = 0; i < prompt.keys.size(); ++i)
    prompt.keys[i] *= std::ranges::count(channels, i % kSideShape.key_size) > 0 ? 1 : 0;
  TokenCache zeroed = EmptyCache({{kSideShape}, type, type});
  Forward(zeroed, {prompt});
  for (const size_t more : {1, 40, 1}) {
    const LayerInput input = RandomInput(kSideShape, more, random);
    const std::vector<float> expected = Forward(zeroed, {input});
    RC_ASSERT(LargestDifference(Forward(narrow, {input}).data(), {expected.begin(), expected.end()}) < 1e-5);
    if (more > 1) narrow.heads().Widen();
  }
  RC_ASSERT(narrow.bytes() == zeroed.bytes());
}

TEST(NarrowKeys, QuantisedOnesShrinkByWholeBlocks) {
  std::mt19937 random(1);
  const LayerShape shape{1, 2, 64, 32, 0.125F};
  const LayerInput prompt = RandomInput(shape, 100, random);
  const LayerInput step = RandomInput(shape, 1, random);
  std::vector<uint16_t> channels;
  for (uint16_t channel = 1; channel < 60; channel += 2) channels.push_back(channel);
  const auto attend = [&](CacheType type, size_t saved) {
    TokenCache cache = EmptyCache({{shape}, type, type});
    Forward(cache, {prompt});
    const size_t wide = cache.bytes();
    cache.heads().Narrow({&channels, 1}, Serially);
    EXPECT_EQ(wide - cache.bytes(), 96 * saved);
    return Forward(cache, {step});
  };
  EXPECT_THAT(attend(CacheType::kQ8, 34), testing::Pointwise(testing::FloatNear(0.01), attend(CacheType::kF32, 136)));
}

RC_GTEST_PROP(SignalTables, FollowTheirEntriesThroughCutsForksAndSubsets, (uint32_t seed)) {
  std::mt19937 random(seed);
  TokenCache cache = EmptyCache({{kSideShape}});
  const HeadId id = cache.heads().Id(0, 0);
  const auto assert_each_has_its_source = [](const HeadView& head) {
    const std::vector<float> gathered = head.Gathered("source");
    RC_ASSERT(gathered.size() == head.size());
    for (size_t slot = 0; slot < head.size(); ++slot)
      RC_ASSERT(gathered[slot] == static_cast<float>(head.source(slot)));
  };
  for (size_t round = 0; round < 3; ++round) {
    std::vector<float> sources(1 + random() % 300);
    std::iota(sources.begin(), sources.end(), cache.tokens_seen());
    Forward(cache, {RandomInput(kSideShape, sources.size(), random)});
    SignalTable& table = cache.heads().signals().OpenTable("source", true);
    RC_ASSERT(std::isnan(HeadView(cache.heads(), id).Gathered("source").back()));
    table.Record(0, cache.heads().entries() - sources.size(), sources);
    const TokenCache fork = cache;
    const std::vector<uint32_t> kept = SomeBelow<uint32_t>(cache.heads().entries(), random);
    cache.heads().Apply(std::array{HeadEdit{kept}}, Serially);
    assert_each_has_its_source(HeadView(cache.heads(), id));
    assert_each_has_its_source(HeadView(fork.heads(), id));
    assert_each_has_its_source(HeadView(fork.heads(), id).Subset(kept));
  }
  RC_ASSERT(cache.bytes() == cache.ledger()->bytes());
}

}  // namespace
}  // namespace kvsift
