#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "support/caches.h"

namespace kvsift {
namespace {

void Join(std::vector<float>& all, const std::vector<float>& more) { all.insert(all.end(), more.begin(), more.end()); }

/// Unrelated caches, forks of their neighbours, and forks that have gone their own way.
std::vector<TokenCache> Family(const LayerShape& shape, std::mt19937& random) {
  std::vector<TokenCache> caches;
  for (size_t count = 1 + random() % 8; caches.size() < count;) {
    const auto type = static_cast<CacheType>(random() % 4);
    const bool is_fork = !caches.empty() && random() % 4 != 0;
    TokenCache cache = is_fork ? caches.back() : EmptyCache({{shape}, type, type, 3, random() % 4 == 0});
    if (random() % 3 == 0 || !is_fork) Forward(cache, {RandomInput(shape, 1 + random() % 400, random)});
    caches.push_back(cache);
  }
  return caches;
}

RC_GTEST_PROP(PagedAttention, ABatchGivesWhatEachSequenceGetsAlone, (uint32_t seed)) {
  std::mt19937 random(seed);
  const LayerShape shape{1 + random() % 2, 1 + random() % 7, 32, 16, 0.2F};
  std::vector<TokenCache> caches = Family(shape, random);
  std::vector<TokenCache> alone = caches;
  std::vector<BatchItem> shares;
  LayerInput batch;
  std::vector<float> expected;
  for (size_t i = 0; i < caches.size(); ++i) {
    const size_t tokens = random() % 4 == 0 ? 1 + random() % 20 : 1;
    const LayerInput input = RandomInput(shape, tokens, random);
    Join(expected, Forward(alone[i], {input}));
    Join(batch.queries, input.queries);
    Join(batch.keys, input.keys);
    Join(batch.values, input.values);
    caches[i].Append(std::vector<Token>(tokens), {true, caches[i].shape().has_notes});
    shares.push_back({&caches[i], tokens});
  }
  const std::vector<float> output = RunPass(shares, {batch}, 1 + random() % 5, OnThreads);
  RC_ASSERT(LargestDifference(output.data(), {expected.begin(), expected.end()}) < SplitTolerance(caches[0].shape()));
  for (size_t i = 0; i < caches.size(); ++i) {
    std::array<float, 32> query{};
    std::array<float, 32> own_query{};
    caches[i].heads().signals().queries.Read(0, caches[i].tokens_seen() - 1, 0, query);
    alone[i].heads().signals().queries.Read(0, caches[i].tokens_seen() - 1, 0, own_query);
    RC_ASSERT(query == own_query);
    const HeadId id = caches[i].heads().head_ids().back();
    if (caches[i].shape().has_notes)
      RC_ASSERT(std::abs(caches[i].heads().signals().notes(id, 0).mass - alone[i].heads().signals().notes(id, 0).mass) <
                1e-5);
  }
}

}  // namespace
}  // namespace kvsift
