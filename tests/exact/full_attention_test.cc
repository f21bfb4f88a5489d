#include "cache/attention/full_attention.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "cache/drafting/working_set.h"
#include "cache/evicting/head_view.h"
#include "support/caches.h"

namespace kvsift {
namespace {

/// A full cache, and its twin whose heads hold the same entries.
struct Twins {
  TokenCache full;
  TokenCache whole;
  WorkingSet working_set = {};
};

/// Writes the entries of the items' newest tokens, and returns what they attend to.
std::vector<float> AttendToFull(std::span<const BatchItem> items, const LayerInput& input, size_t threads) {
  std::vector<float> output = RunPass(items, {input});
  const std::array steps = {FullAttention::Step{0, false}};
  FullAttention attention;
  attention.Begin(steps, items, {}, threads);
  OnThreads(threads, [&](size_t index) {
    const size_t width = items[0].cache->shape().layers[0].query_heads() * 32;
    attention.Attend(0, {input.queries.data(), width, 32}, {output.data(), width, 32}, {index, threads});
  });
  if (const std::exception_ptr failure = attention.End()) std::rethrow_exception(failure);
  return output;
}

/// Some of the new entries are sealed, and some of those leave memory.
void GrowTwins(Twins& twins, size_t tokens, std::mt19937& random) {
  const LayerInput input = RandomInput(twins.whole.shape().layers[0], tokens, random);
  Forward(twins.whole, {input});
  twins.full.Append(std::vector<Token>(tokens));
  RunPass(std::array{BatchItem{.cache = &twins.full, .tokens = tokens, .attends_to_full = true}}, {input});
  twins.full.Seal(twins.full.tokens_seen() - random() % std::min<size_t>(tokens, 40));
  twins.full.full().Evict(random() % twins.full.tokens_seen());
}

Twins RandomTwins(size_t most_tokens, std::mt19937& random) {
  const LayerShape shape{1 + random() % 2, 1 + random() % 5, 32, 32, 0.2F};
  const auto type = static_cast<CacheType>(random() % 4);
  const auto ledger = std::make_shared<Ledger>(PagePool::kNoLimit, SpillOptions{testing::TempDir()});
  Twins twins{{{.layers = {shape}, .key_type = type, .value_type = type, .has_full = true, .has_heads = false}, ledger},
              EmptyCache({{shape}, type, type})};
  GrowTwins(twins, 1 + random() % most_tokens, random);
  return twins;
}

void AssertChosenAreCopies(const Twins& twins) {
  for (const HeadId id : twins.full.shape().ids) {
    const HeadView chosen(twins.full.heads(), id);
    const HeadView all(twins.whole.heads(), id);
    std::set<size_t> tokens;
    for (size_t slot = 0; slot < chosen.size(); ++slot) {
      const size_t token = chosen.source(slot);
      RC_ASSERT(token < all.size() && tokens.insert(token).second);
      RC_ASSERT(chosen.Keys({slot, slot + 1}).Packed() == all.Keys({token, token + 1}).Packed());
      RC_ASSERT(chosen.Values({slot, slot + 1}).Packed() == all.Values({token, token + 1}).Packed());
    }
  }
}

RC_GTEST_PROP(FullAttention, GivesForksWhatTheirWholeCachesGetOnAnyThreads, (uint32_t seed)) {
  std::mt19937 random(seed);
  const Twins common = RandomTwins(seed % 4 == 0 ? 1200 : 300, random);
  const StreamBuffers buffers{1 + random() % 16, 3 + random() % 4};
  std::vector<Twins> forks(1 + random() % 3, common);
  std::vector<BatchItem> items;
  LayerInput batch;
  std::vector<float> expected;
  const auto add = [](std::vector<float>& all, const std::vector<float>& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  for (Twins& fork : forks) {
    if (random() % 2 == 0) GrowTwins(fork, 1 + random() % 90, random);
    const size_t tokens = 1 + random() % 45;
    const LayerInput input = RandomInput(common.whole.shape().layers[0], tokens, random);
    add(expected, Forward(fork.whole, {input}));
    add(batch.queries, input.queries);
    add(batch.keys, input.keys);
    add(batch.values, input.values);
    const bool chooses = random() % 3 > 0;
    if (chooses) fork.working_set.Grow(fork.full.heads(), {4, 8, 0.5F, 0.25F}, random() % 130, 0, std::nullopt, InTurn);
    fork.full.Append(std::vector<Token>(tokens));
    items.push_back({&fork.full, tokens, nullptr, true, false, buffers, chooses ? &fork.working_set : nullptr});
  }
  const std::vector<float> output = AttendToFull(items, batch, 1 + random() % 4);
  RC_ASSERT(LargestDifference(output.data(), {expected.begin(), expected.end()}) < SplitTolerance(common.full.shape()));
  for (const Twins& fork : forks) AssertChosenAreCopies(fork);
}

TEST(FullAttention, GivesTheSameBitsOnAnyThreadsWhereverTheEntriesLie) {
  std::mt19937 random(1);
  const LayerShape shape{2, 4, 32, 32, 0.2F};
  TokenCache cache({.layers = {shape}, .has_full = true, .has_heads = false},
                   std::make_shared<Ledger>(PagePool::kNoLimit, SpillOptions{testing::TempDir()}));
  const size_t tokens = 32 * kSpanTokens;
  cache.Append(std::vector<Token>(tokens));
  RunPass(std::array{BatchItem{.cache = &cache, .tokens = tokens, .attends_to_full = true}},
          {RandomInput(shape, tokens, random)});
  cache.Seal(tokens);
  cache.Append(std::vector<Token>(30));
  const LayerInput input = RandomInput(shape, 30, random);
  const std::array items = {BatchItem{&cache, 30, nullptr, true, false, {kSpanTokens / kPageEntries, 12}}};
  // With so many threads, a task has a single span.
  const std::vector<float> expected = AttendToFull(items, input, 8);
  for (const size_t resident : {tokens, tokens / 4 * 3 + 70, size_t{0}}) {
    cache.full().Evict(resident);
    for (const size_t threads : {1, 3}) EXPECT_EQ(AttendToFull(items, input, threads), expected) << resident;
  }
}

}  // namespace
}  // namespace kvsift
