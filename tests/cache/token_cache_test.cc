#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "kernels/entries.h"
#include "support/caches.h"
#include "support/errors.h"

namespace kvsift {
namespace {

constexpr LayerShape kShape{.kv_heads = 3, .group = 2, .key_size = 8, .value_size = 12, .scale = 0.3F};

/// A cache beside plain vectors that say what it must hold.
struct Mirrored {
  struct Head {
    Grid keys;
    Grid values;
    std::vector<uint32_t> sources;
  };
  TokenCache cache;
  std::vector<Head> heads = std::vector<Head>(kShape.kv_heads);

  /// Returns the error of the attention output.
  double Append(size_t tokens, size_t threads, std::mt19937& random) {
    const LayerInput input = RandomInput(kShape, tokens, random);
    const size_t first_source = cache.tokens_seen();
    const std::vector<float> output = Forward(cache, {input}, threads, OnThreads);
    double error = 0;
    for (size_t row = 0; row < tokens * kShape.kv_heads; ++row) {
      Head& head = heads[row % kShape.kv_heads];
      const float* key = &input.keys[row * kShape.key_size];
      const float* value = &input.values[row * kShape.value_size];
      head.keys.emplace_back(key, key + kShape.key_size);
      head.values.emplace_back(value, value + kShape.value_size);
      head.sources.push_back(first_source + row / kShape.kv_heads);
      for (size_t query = row * kShape.group; query < (row + 1) * kShape.group; ++query) {
        const auto weights =
            ReferenceWeights(&input.queries[query * kShape.key_size], head.keys, head.keys.size(), kShape.scale);
        error = std::max(error,
                         LargestDifference(&output[query * kShape.value_size], ReferenceOutput(weights, head.values)));
      }
    }
    return error;
  }

  void Evict(std::mt19937& random) {
    std::vector<HeadEdit> edits;
    for (Head& head : heads) {
      const size_t percent = random() % 120;
      const size_t untouched = random() % 70;
      Head survivors;
      std::vector<uint32_t> kept;
      for (uint32_t slot = 0; slot < head.keys.size(); ++slot) {
        if (slot >= untouched && random() % 100 >= percent) continue;
        kept.push_back(slot);
        survivors.keys.push_back(head.keys[slot]);
        survivors.values.push_back(head.values[slot]);
        survivors.sources.push_back(head.sources[slot]);
      }
      head = survivors;
      edits.push_back({kept});
    }
    cache.heads().Apply(edits, Serially);
  }

  bool Agrees() const {
    std::vector<float> key(kShape.key_size);
    std::vector<float> value(kShape.value_size);
    size_t pages = 0;
    for (const HeadId id : cache.heads().head_ids()) {
      const Head& head = heads[id.head];
      if (Sources(cache, 0, id.head) != head.sources) return false;
      for (size_t slot = 0; slot < head.keys.size(); ++slot) {
        ReadKey(cache.heads().Pages(id), slot, key.data());
        ReadValue(cache.heads().Pages(id), slot, value.data());
        if (key != head.keys[slot] || value != head.values[slot]) return false;
      }
      pages += DivideUp(head.keys.size(), kPageEntries);
    }
    return cache.bytes() == pages * cache.shape().layout(0).bytes();
  }
};

RC_GTEST_PROP(TokenCache, ForksStayIndependentUnderAnyMixOfOperations, (uint32_t seed)) {
  std::mt19937 random(seed);
  const auto pool = std::make_shared<Ledger>();
  std::vector<Mirrored> forks = {{TokenCache({{kShape}}, pool)}};
  for (int step = 0; step < 25; ++step) {
    Mirrored& fork = forks[random() % forks.size()];
    const size_t choice = random() % 8;
    if (choice < 4) {
      RC_ASSERT(fork.Append(choice == 0 ? 1 : 1 + random() % 120, 1 + random() % 5, random) < 2e-5);
    } else if (choice == 4) {
      fork.Evict(random);
    } else if (choice == 5) {
      fork.cache.Append(std::vector<Token>(40));
      fork.cache.Retract(40);
    } else if (choice == 6) {
      forks.push_back(fork);
    } else if (forks.size() > 1) {
      forks.erase(forks.begin());
    }
    RC_ASSERT(std::ranges::all_of(forks, &Mirrored::Agrees));
  }
  forks.clear();
  RC_ASSERT(pool->bytes() == 0U);
}

TEST(TokenCache, AForkCopiesOnlyThePageThatItWrites) {
  std::mt19937 random(1);
  Mirrored original{EmptyCache({{kShape}})};
  original.Append(1000, 1, random);
  Mirrored fork = original;
  EXPECT_EQ(fork.cache.ledger()->bytes(), original.cache.bytes());
  fork.Append(1, 1, random);
  EXPECT_EQ(fork.cache.ledger()->bytes(), original.cache.bytes() + original.cache.shape().page_row_bytes());
}

TEST(TokenCache, RunningOutOfMemoryChangesNothing) {
  std::mt19937 random(1);
  const CacheShape shape{{kShape}};
  Mirrored mirrored{TokenCache(shape, std::make_shared<Ledger>(3 * shape.page_row_bytes()))};
  mirrored.Append(40, 1, random);
  EXPECT_THROW(mirrored.cache.Append(std::vector<Token>(70)), MemoryError);
  EXPECT_TRUE(mirrored.Agrees());
  EXPECT_LT(mirrored.Append(50, 1, random), 2e-5);
}

/// The busiest thread's work over the mean, when each free thread takes the next task.
double Imbalance(const std::vector<size_t>& head_sizes, size_t tokens, size_t threads) {
  AttentionPlan plan;
  std::vector<HeadLoad> heads(head_sizes.size());
  std::ranges::transform(head_sizes, heads.begin(), [&](size_t size) { return HeadLoad{tokens, size, 1}; });
  plan.Make(heads, 1, 4, threads);
  std::vector<size_t> loads(threads);
  for (const AttentionTask& task : plan.tasks) *std::ranges::min_element(loads) += task.cost();
  return static_cast<double>(std::ranges::max(loads) * threads) / std::accumulate(loads.begin(), loads.end(), 0.0);
}

TEST(AttentionPlan, SplitsLongHeadsAndBalancesRaggedOnes) {
  for (const size_t threads : {2, 3, 8, 16}) {
    EXPECT_LT(Imbalance({32768}, 1, threads), 1.15) << threads;
    EXPECT_LT(Imbalance({30000, 100, 7, 2500, 900, 64, 12000, 300}, 1, threads), 1.15) << threads;
    EXPECT_LT(Imbalance({30000, 600, 512}, 512, threads), 1.15) << threads;
  }
}

TEST(AttentionPlan, ForksReadTheirCommonEntriesOnce) {
  AttentionPlan plan;
  plan.Make(std::vector(8, HeadLoad{.tokens = 1, .entries = 4100, .state_floats = 1, .shared = 4096}), 8, 4, 2);
  size_t read = 0;
  for (const AttentionTask& task : plan.tasks) read += task.entry_end - task.entry_begin;
  EXPECT_EQ(read, 4096 + 8 * 4);
}

TEST(AttentionPlan, DividesTheRowsOfAHeadThatRecordsMass) {
  AttentionPlan plan;
  plan.Make(std::vector(2, HeadLoad{.tokens = 1, .entries = 4096, .state_floats = 1, .is_indivisible = true}), 1, 4, 8);
  EXPECT_EQ(plan.tasks.size(), 8);
  EXPECT_TRUE(plan.splits.empty());
}

}  // namespace
}  // namespace kvsift
