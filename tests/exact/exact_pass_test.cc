#include "cache/spill/exact_pass.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "cache/head_view.h"
#include "support/caches.h"

namespace kvsift {
namespace {

/// A cache that has spilled, and its twin that holds everything in memory.
struct Twins {
  TokenCache spilled;
  TokenCache whole;
  WorkingSet working_set = {};
};

void GrowTwins(Twins& twins, const SpillSettings& settings, size_t tokens, std::mt19937& random) {
  const LayerInput input = RandomInput(twins.whole.shape().layers[0], tokens, random);
  for (TokenCache* cache : {&twins.spilled, &twins.whole}) Forward(*cache, {input});
  twins.spilled.SpillUpTo(twins.spilled.tokens_seen() - random() % std::min<size_t>(tokens, 40), settings, OnThreads);
}

void AssertChosenAreCopies(const Twins& twins) {
  for (const HeadId id : twins.spilled.head_ids()) {
    const HeadView chosen(twins.spilled, id);
    const HeadView all(twins.whole, id);
    std::set<size_t> tokens;
    for (size_t slot = 0; slot < chosen.size(); ++slot) {
      const size_t token = chosen.source(slot);
      RC_ASSERT(token < all.size() && tokens.insert(token).second);
      RC_ASSERT(chosen.Keys({slot, slot + 1}).Packed() == all.Keys({token, token + 1}).Packed());
      RC_ASSERT(chosen.Values({slot, slot + 1}).Packed() == all.Values({token, token + 1}).Packed());
    }
  }
}

RC_GTEST_PROP(ExactPass, GivesForksWhatTheirWholeCachesGetOnAnyThreads, (uint32_t seed)) {
  std::mt19937 random(seed);
  const LayerShape shape{1 + random() % 2, 1 + random() % 5, 32, 32, 0.2F};
  const auto type = static_cast<CacheType>(random() % 4);
  const SpillSettings settings{std::make_shared<SpillFile>(testing::TempDir(), std::nullopt), 1 + random() % 3};
  Twins common{EmptyCache({{shape}, type, type}), EmptyCache({{shape}, type, type})};
  GrowTwins(common, settings, 1 + random() % 300, random);
  std::vector<Twins> forks(1 + random() % 3, common);
  std::vector<PassShare> shares;
  LayerInput batch;
  std::vector<float> expected;
  const auto add = [](std::vector<float>& all, const std::vector<float>& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  for (Twins& fork : forks) {
    if (random() % 2 == 0) GrowTwins(fork, settings, 1 + random() % 90, random);
    fork.working_set.Resize(fork.spilled, {4, 8, 0.5F, 0.25F}, random() % 130, true, InTurn);
    const size_t tokens = 1 + random() % 45;
    const LayerInput input = RandomInput(shape, tokens, random);
    add(expected, Forward(fork.whole, {input}));
    add(batch.queries, input.queries);
    add(batch.keys, input.keys);
    add(batch.values, input.values);
    fork.spilled.Append(std::vector<Token>(tokens));
    shares.push_back({&fork.spilled, tokens, nullptr, true, &fork.working_set});
  }
  std::vector<float> output = RunPass(shares, {batch});
  const size_t threads = 1 + random() % 4;
  const std::array steps = {ExactPass::Step{0, false}};
  ExactPass pass;
  pass.Begin(steps, shares, {}, threads);
  OnThreads(threads, [&](size_t index) {
    const size_t width = shape.query_heads() * 32;
    pass.Attend(0, {batch.queries.data(), width, 32}, {output.data(), width, 32}, {index, threads});
  });
  RC_ASSERT(!pass.End());
  RC_ASSERT(LargestDifference(output.data(), {expected.begin(), expected.end()}) < 1e-5);
  for (const Twins& fork : forks) AssertChosenAreCopies(fork);
}

}  // namespace
}  // namespace kvsift
