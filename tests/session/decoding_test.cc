// What a decode step costs, and steps of several sequences at once.
#include <algorithm>

#include "runtime/context.h"
#include "runtime/engine.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "support/allocations.h"
#include "support/errors.h"
#include "support/models.h"

namespace kvsift {
namespace {

Sequence Started(const Compression& compression, size_t tokens) {
  Sequence sequence(MakePlan(TinyModel(), compression));
  Drive(Prefiller(sequence).Read(Tokens(tokens), {}, 0));
  return sequence;
}

/// Per step, in ascending order.
std::vector<size_t> CountAllocations(const std::function<void(Token)>& step) {
  std::vector<size_t> counts;
  for (const Token token : Tokens(200)) {
    const size_t before = Allocations();
    step(token);
    counts.push_back(Allocations() - before);
  }
  std::ranges::sort(counts);
  return counts;
}

TEST(DecodeStep, AllocatesNothingBeyondWhatLlamaCppDoes) {
  // Stock, set up as kvsift's own context is: it has room for several sequences, and forgets each pass.
  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_ubatch;
  params.n_seq_max = kMaxPassSequences;
  params.kv_unified = true;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  const ThreadTeam team(TinyModel().info().threads);
  Context stock(TinyModel().engine().weights(), params, team);
  const size_t llamas = CountAllocations([&](Token token) {
                          llama_memory_clear(stock.memory(), false);
                          stock.Decode({&token, 1}, 600);
                        }).front();
  ASSERT_GT(llamas, 0) << "the count misses llama.cpp";
  for (const Compression& compression :
       {Compression{},
        {.method = "adakv(snapkv)", .key_type = CacheType::kQ8, .value_type = CacheType::kQ4},
        {.method = "h2o", .budget = 900},
        {.method = "snapkv", .budget = 900}}) {
    Sequence sequence = Started(compression, 600);
    // The rest are a new graph's first step, and those at which a list doubles.
    EXPECT_LE(CountAllocations([&](Token token) { Drive(Step(sequence, token)); })[194], llamas) << compression.method;
  }
}

TEST(DecodeStep, SeveralAtOnceGiveWhatEachGivesAlone) {
  const auto f32 = [](Compression compression) {
    compression.key_type = compression.value_type = CacheType::kF32;
    return compression;
  };
  const Sequence document = Started(f32({.method = "adakv(snapkv)"}), 700);
  std::vector<Sequence> together = {document,
                                    document,
                                    document,
                                    Started(f32({.method = "h2o", .budget = 90}), 200),
                                    Started(f32({.method = "kvzip", .budget = 90}), 200),
                                    Started(f32({}), 3)};
  Drive(Prefiller(together[1]).Append(Tokens(50, 7)));
  std::vector<Sequence> alone = together;
  std::vector<Sequence*> batch(together.size());
  std::ranges::transform(together, batch.begin(), [](Sequence& sequence) { return &sequence; });
  for (uint32_t step = 0; step < 40; ++step) {
    const std::vector<Token> tokens = Tokens(batch.size(), step);
    StepTogether(batch, tokens, {});
    for (size_t i = 0; i < alone.size(); ++i) {
      Drive(Step(alone[i], tokens[i]));
      ASSERT_THAT(together[i].logits, testing::Pointwise(testing::FloatNear(1e-3), alone[i].logits)) << i;
    }
  }
}

TEST(DecodeStep, ABatchThatRunsOutOfMemoryChangesNoSequence) {
  Sequence free = Started({}, 64);
  Sequence full = Started({.method = "none", .kv_memory = free.cache.bytes()}, 64);
  const std::vector<float> logits = free.logits;
  EXPECT_THROW(StepTogether(std::array{&free, &full}, Tokens(2), {}), MemoryError);
  EXPECT_EQ(free.cache.tokens_seen(), 64);
  EXPECT_EQ(free.cache.context_used(), 64);
  EXPECT_EQ(free.logits, logits);
}

TEST(Eviction, LayersTakeTurnsAndTheBudgetHolds) {
  Sequence sequence = Started({.method = "snapkv", .budget = 256}, 400);
  const TokenCache& cache = sequence.cache;
  for (const Token token : Tokens(200)) {
    const size_t before = cache.heads().entries();
    Drive(Step(sequence, token));
    // One layer of two heads loses at most the 16 steps of a round.
    ASSERT_LE(before + cache.heads().head_ids().size() - cache.heads().entries(), 2 * 16);
    ASSERT_LE(cache.heads().longest_head(), 256 + 16);
  }
  Drive(Compressor(sequence).Settle());
  EXPECT_EQ(cache.heads().entries(), 256 * cache.heads().head_ids().size());
}

TEST(Eviction, TheFirstCutHasItsDigestWhicheverLayersTurnItIs) {
  for (size_t budget = 48; budget < 54; ++budget) {
    Sequence sequence = Started({.method = "expectedattention", .budget = budget}, 0);
    for (const Token token : Tokens(budget + 1)) Drive(Step(sequence, token));
    EXPECT_EQ(sequence.cache.heads().signals().tables.at(sequence.plan->method.needs.recorders[0]->key).end,
              budget + 1);
  }
}

TEST(Eviction, OnlyCamKeepsResidualsAndOnlyOfQuantisedValues) {
  const auto has_residuals = [](const char* method, CacheType type) {
    return Started({.method = method, .value_type = type}, 0).cache.shape().has_residuals;
  };
  EXPECT_TRUE(has_residuals("cam(knorm)", CacheType::kQ8));
  EXPECT_TRUE(has_residuals("prefilldecoding(snapkv, cam(knorm))", CacheType::kQ4));
  EXPECT_FALSE(has_residuals("cam(knorm)", CacheType::kF16));
  EXPECT_FALSE(has_residuals("merging(knorm)", CacheType::kQ4));
}

TEST(Eviction, AReplaySpreadOverStepsScoresAsOneAtOnceDoes) {
  const Compression compression{
      .method = "kvzip", .budget = 256, .key_type = CacheType::kF32, .value_type = CacheType::kF32};
  Sequence spread = Started(compression, 400);
  const std::string key = spread.plan->method.needs.replays[0]->key;
  const std::vector<Token> tokens = Tokens(200, 2);
  const auto scored = [&](const Sequence& sequence) { return sequence.cache.heads().signals().tables.at(key).end; };
  // A replay starts with the first round, of 64 steps, at which 64 tokens wait.
  const size_t start = RoundUp(scored(spread) + 64 - 400, 64);
  for (size_t i = 0; i < start; ++i) Drive(Step(spread, tokens[i]));
  Sequence at_once = spread;
  const size_t before = scored(spread);
  const auto beside_the_cache = [&] { return spread.cache.ledger()->bytes() - spread.cache.bytes(); };
  Drive(Step(spread, tokens[start]));
  const size_t early = beside_the_cache();
  for (size_t i = start + 1; i < start + 63; ++i) Drive(Step(spread, tokens[i]));
  EXPECT_GE(beside_the_cache(), early + spread.cache.shape().page_row_bytes()) << "the replay has not advanced";
  Drive(Step(spread, tokens[start + 63]));
  ASSERT_EQ(scored(spread), 400 + start);

  Drive(Step(at_once, tokens[start]));
  Drive(Compressor(at_once).Settle());
  ASSERT_EQ(scored(at_once), 400 + start);
  size_t compared = 0;
  for (const HeadId id : spread.cache.heads().head_ids()) {
    const HeadView expected(at_once.cache.heads(), id);
    const HeadView got(spread.cache.heads(), id);
    const SlotRange slots = expected.SlotsOf({before, 400 + start});
    for (size_t slot = slots.begin; slot < slots.end; ++slot) {
      const size_t source = expected.source(slot);
      const SlotRange held = got.SlotsOf({source, source + 1});
      if (held.size() == 0) continue;
      ASSERT_NEAR(got.Gathered(key)[held.begin], expected.Gathered(key)[slot], 1e-4);
      ++compared;
    }
  }
  EXPECT_GT(compared, 100);
}

}  // namespace
}  // namespace kvsift
