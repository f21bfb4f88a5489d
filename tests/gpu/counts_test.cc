// What a GPU is asked to do, beside stock llama.cpp on the same one.
#include <gmock/gmock.h>

#include "gpu/on_gpu.h"
#include "runtime/engine.h"
#include "runtime/stock_session.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "support/errors.h"

namespace kvsift {
namespace {

using simulated::Counts;
using simulated::TakeCounts;

Counts CountsOf(const std::function<void()>& work) {
  TakeCounts();
  work();
  return TakeCounts();
}

class SimulatedSteps : public testing::TestWithParam<std::string> {};

TEST_P(SimulatedSteps, CostWhatStocksDo) {
  constexpr size_t kSteps = 512;
  const Model gpu = OnGpu(GetParam(), {.context = 4096});
  const std::vector<Token> text = RandomTokens(gpu, 2100);
  const std::vector<Token> reply = RandomTokens(gpu, kSteps + 1, 2);
  StockSession stock(gpu, 4096, true, CacheType::kF16);
  stock.Feed(text);
  stock.Feed(std::span(reply).last(1));
  const Counts theirs = CountsOf([&] {
    for (const Token& token : std::span(reply).first(kSteps)) stock.Feed({&token, 1});
  });
  Session session(gpu);
  session.Read(text);
  session.Force(std::span(reply).last(1));
  Counts ours;
  size_t steps_that_wait = 0;
  for (const Token& token : std::span(reply).first(kSteps)) {
    const Counts step = CountsOf([&] { session.Force({&token, 1}); });
    for (const auto field :
         {&Counts::graphs, &Counts::changed_graphs, &Counts::nodes, &Counts::uploaded_bytes, &Counts::downloaded_bytes})
      ours.*field += step.*field;
    steps_that_wait += step.synchronisations > theirs.synchronisations / kSteps + 2 ? 1 : 0;
  }
  // Only a step at which the cache grows may wait more often, or have another graph.
  EXPECT_LE(steps_that_wait, kSteps / 256);
  EXPECT_EQ(ours.graphs, theirs.graphs);
  EXPECT_LE(ours.changed_graphs, kSteps / 256);
  EXPECT_LE(ours.nodes, 1.15 * theirs.nodes);
  EXPECT_LE(ours.uploaded_bytes, 1.15 * theirs.uploaded_bytes);
  EXPECT_EQ(ours.downloaded_bytes, theirs.downloaded_bytes);
}

INSTANTIATE_TEST_SUITE_P(Each, SimulatedSteps, testing::Values("llama3", "qwen3moe", "qwen35"),
                         [](const auto& name) { return name.param; });

TEST(SimulatedForks, TakeOneGraphAndOneCallOfAttention) {
  const Model gpu = OnGpu("llama3");
  Session document(gpu);
  document.Read(RandomTokens(gpu, 300));
  std::vector<Session> forks;
  for (uint32_t seed = 0; seed < 4; ++seed) {
    forks.push_back(document.Fork());
    forks.back().Append(RandomTokens(gpu, 1 + seed, seed));
  }
  const Sampling sampling{.max_tokens = 8, .temperature = 0, .ignore_eos = true, .lookup = false};
  const Counts together = CountsOf([&] { Session::GenerateTogether(forks, sampling); });
  const Counts alone = CountsOf([&] { document.Generate(sampling); });
  EXPECT_EQ(together.graphs, alone.graphs);
  EXPECT_LE(together.nodes, alone.nodes + 2 * alone.graphs);
}

/// SmolLM2-135M has 90 heads, so a slot is a small part of its cache.
class SimulatedStaging : public testing::Test {
 protected:
  static constexpr size_t kTokens = 4096;
  static constexpr size_t kTokenBytes = size_t{90} * 256;
  static constexpr size_t kBytes = kTokens * kTokenBytes;

  ~SimulatedStaging() override { simulated::SetCard({}); }

  static Model WithRoomFor(double share) {
    return OnGpu("build/models/demo.gguf", {.micro_batch = 512, .kv_gpu_memory = static_cast<size_t>(share * kBytes)});
  }

  /// The second of two passes over a cache of zeros, with a few tokens each.
  static Counts ExactPass(const Model& gpu) {
    Sequence sequence(MakePlan(gpu, {}));
    sequence.cache.full().DropTail();
    sequence.cache.Append(std::vector<Token>(kTokens));
    for (const HeadId id : sequence.cache.shape().ids) {
      for (const EntryPart part : {EntryPart::kKey, EntryPart::kValue})
        sequence.cache.full().tail(id.layer).Write(id.head, {part, SlotsIn({0, kTokens}), {kTokens, 64}});
    }
    const std::vector<Token> tokens = RandomTokens(gpu, 4);
    Drive(Prefiller(sequence).Append(tokens));
    const Counts counts = CountsOf([&] { Drive(Prefiller(sequence).Append(tokens)); });
    EXPECT_GE(counts.attended, kTokens * tokens.size() * 90);
    EXPECT_GT(sequence.cache.heads().mean_entries(), 0);
    EXPECT_LE(gpu.engine().GpuPeakBytes(), gpu.info().kv_gpu_memory);
    return counts;
  }
};

TEST_F(SimulatedStaging, APassSendsEachByteOnceAndFetchesOnlyItsChoice) {
  const Counts counts = ExactPass(WithRoomFor(1.0 / 8));
  EXPECT_GE(counts.uploaded_bytes, kBytes);
  // With padding to 256 rows.
  EXPECT_LE(counts.uploaded_bytes, 1.01 * (kBytes + 256 * kTokenBytes));
  EXPECT_LE(counts.downloaded_bytes, kBytes / 100);
}

TEST_F(SimulatedStaging, WhatTheGpuHasRoomForIsNotSentAgain) {
  const Counts counts = ExactPass(WithRoomFor(0.8));
  EXPECT_LE(counts.uploaded_bytes, 0.6 * kBytes);
}

TEST_F(SimulatedStaging, UnifiedMemoryTakesNoUpload) {
  simulated::SetCard({.is_unified = true});
  EXPECT_LE(ExactPass(WithRoomFor(1.0 / 8)).uploaded_bytes, kBytes / 100);
}

TEST_F(SimulatedStaging, WeightsComeFirstAndTheCacheTakesWhatIsLeft) {
  const auto on_card = [](size_t mebibytes) {
    simulated::SetCard({.bytes = mebibytes << 20});
    return OnGpu("build/models/demo.gguf", {.context = 2048});
  };
  const ModelInfo ample = on_card(1024).info();
  EXPECT_EQ(ample.gpu_layers, 30);
  EXPECT_GE(ample.gpu_weight_bytes, ample.weight_bytes);
  EXPECT_GT(ample.kv_gpu_memory, size_t{600} << 20);
  const Model gpu = on_card(200);
  EXPECT_THAT(gpu.info().gpu_layers, testing::AllOf(testing::Gt(0), testing::Lt(30)));
  Session session(gpu);
  session.Read(RandomTokens(gpu, 100));
  EXPECT_EQ(session.Generate({.max_tokens = 2, .ignore_eos = true}).tokens.size(), 2);
}

TEST_F(SimulatedStaging, HeadsThatTheGpuLacksStayOnTheCpu) {
  simulated::SetCard({.has_small_heads = false});
  const Model gpu = OnGpu("qwen2");
  EXPECT_EQ(gpu.info().gpu_layers, 0);
  EXPECT_GT(gpu.info().gpu_weight_bytes, 0);
  std::array sessions = {Session(gpu, InF32()), Session(OnCpu("qwen2"), InF32())};
  for (Session& session : sessions) session.Read(RandomTokens(gpu, 100));
  EXPECT_LT(RelativeDistance(sessions[0].logits(), sessions[1].logits()), 1e-3);
}

TEST_F(SimulatedStaging, TheBackendsOwnWordsReachTheUser) {
  const Model gpu = OnGpu("qwen2");
  Session session(gpu, {.method = "knorm"});
  session.Read(RandomTokens(gpu, 100));
  // Room for these entries, and none for the mask of so many.
  simulated::SetCard({.bytes = simulated::UsedBytes() + 500'000});
  EXPECT_THAT([&] { session.Append(RandomTokens(gpu, 400)); },
              FailsWith<MemoryError>("on Simulated0 failed: out of memory"));
}

}  // namespace
}  // namespace kvsift
