#include <gmock/gmock.h>
#ifdef __linux__
#include <malloc.h>
#endif

#include <random>

#include "gpu/on_gpu.h"
#include "kvsift/bench.h"
#include "kvsift/check.h"
#include "runtime/engine.h"
#include "session/planner.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"
#include "support/resident.h"

namespace kvsift {
namespace {

/// The share of the entries of `expected` that `got` has too.
double ShareKept(const Session& got, const Session& expected) {
  const auto ours = Heads(got);
  const auto theirs = Heads(expected);
  std::vector<uint32_t> both;
  size_t total = 0;
  for (size_t head = 0; head < ours.size(); ++head) {
    std::ranges::set_intersection(ours[head], theirs[head], std::back_inserter(both));
    total += theirs[head].size();
  }
  return static_cast<double>(both.size()) / static_cast<double>(total);
}

class Gpu : public testing::Test {
 protected:
  std::vector<Token> Text(size_t count, uint32_t seed = 1) const { return RandomTokens(cpu_, count, seed); }

  Model gpu_ = OnGpu("qwen2");
  Model cpu_ = OnCpu("qwen2");
};

TEST(GpuFamilies, MatchStockOnTheSameDevice) {
  for (const char* family : {"qwen2", "gemma2", "gpt_oss", "lfm2", "gemma4", "qwen35"}) {
    const CheckResult result = CheckAgainstStock(OnGpu(family), {.prefill = 141, .steps = 3});
    EXPECT_LT(result.error, 5e-3) << family;
    EXPECT_TRUE(result.passed()) << family << ": " << result.error << " against " << result.stock_error;
  }
}

TEST(GpuFamilies, AChunkEndsWhereItDoesOnTheCpu) {
  const auto logits = [](const Model& model) {
    TokenCache cache(MakePlan(model, {}).shape, std::make_shared<Ledger>());
    std::vector<float> last;
    cache.SkipPositions(8172);
    cache.Append(RandomTokens(model, 24));
    model.engine().Forward({.cache = &cache, .tokens = 24, .logits = &last, .attends_to_full = true}, {});
    return last;
  };
  EXPECT_LT(RelativeDistance(logits(OnGpu("llama4")), logits(OnCpu("llama4"))), 5e-3);
}

TEST(GpuFamilies, KeepWhatTheCpuDoesByAttentionsOwnWeights) {
  for (const char* family : {"gpt_oss", "alibi", "deepseek2"}) {
    std::array sessions = {Session(OnGpu(family), InF32({.method = "h2o", .ratio = 0.5})),
                           Session(OnCpu(family), InF32({.method = "h2o", .ratio = 0.5}))};
    for (Session& session : sessions) session.Read(RandomTokens(OnCpu(family), 300));
    EXPECT_GE(ShareKept(sessions[0], sessions[1]), 0.99) << family;
    EXPECT_LT(RelativeDistance(sessions[0].logits(), sessions[1].logits()), 0.02) << family;
  }
}

TEST_F(Gpu, RaggedMethodsKeepWhatTheCpuDoesAndFreeTheRest) {
  Session full(gpu_);
  full.Read(Text(1024));
  // 2 layers of 2 heads, with keys and values of 32 halves.
  const double full_bytes = 1024 * 2 * 2 * 128;
  EXPECT_GE(full.stats().device_bytes, full_bytes);
  for (const char* method : {"adakv(snapkv)", "kvzip", "adakv(h2o)"}) {
    SCOPED_TRACE(method);
    Session there(gpu_, {.method = method, .ratio = 0.75});
    Session here(cpu_, {.method = method, .ratio = 0.75});
    for (Session* session : {&there, &here}) session->Read(Text(1024));
    EXPECT_GE(ShareKept(there, here), 0.99);
    EXPECT_LE(there.stats().device_bytes, 0.35 * full_bytes);
    for (Session* session : {&there, &here}) session->Force(Text(2, 2));
    EXPECT_LT(RelativeDistance(there.logits(), here.logits()), 0.02);
  }
}

TEST_F(Gpu, NoKeyOrValueCrossesTheBusWhileDecodingEvenAtCuts) {
  for (const char* method : {"adakv(snapkv(16))", "kvzip", "h2o", "knorm(skip_layers=[])"}) {
    Session session(gpu_, {.method = method, .budget = 64});
    session.Read(Text(128));
    session.Fork().Force(Text(40, 2));
    EXPECT_EQ(gpu_.engine().RowsCopied(), 0) << method;
  }
  Session session(gpu_, {.method = "keydiff", .ratio = 0.5});
  session.Read(Text(128));
  const size_t scored = gpu_.engine().RowsCopied();
  EXPECT_GT(scored, 0);
  session.Force(Text(40, 2));
  EXPECT_EQ(gpu_.engine().RowsCopied(), scored);
}

TEST_F(Gpu, MovedKeysAndMergedValuesAreTheCpus) {
  for (const char* method : {"streamingllm", "elastic"}) {
    Session there(gpu_, {.method = method, .budget = 64});
    Session here(cpu_, {.method = method, .budget = 64});
    for (Session* session : {&there, &here}) {
      session->Read(Text(128));
      session->Force(Text(10, 2));
    }
    EXPECT_EQ(there.kept(), here.kept()) << method;
    EXPECT_LT(RelativeDistance(there.logits(), here.logits()), 0.01) << method;
  }
}

TEST_F(Gpu, ForksInAnyOrderGiveTheCpusLogits) {
  std::mt19937 random(1);
  std::vector<Session> there;
  std::vector<Session> here;
  there.emplace_back(gpu_, Compression{.method = "adakv(knorm(skip_layers=[]))", .ratio = 0.5}).Read(Text(128));
  here.emplace_back(cpu_, Compression{.method = "adakv(knorm(skip_layers=[]))", .ratio = 0.5}).Read(Text(128));
  for (uint32_t step = 0; step < 30; ++step) {
    const size_t from = random() % there.size();
    const size_t to = random() % 4;
    for (std::vector<Session>* sessions : {&there, &here}) {
      Session fork = sessions->at(from).Fork();
      fork.Force(Text(1 + step % 7, step));
      (to < sessions->size() ? sessions->at(to) : sessions->emplace_back(cpu_)) = std::move(fork);
    }
  }
  const Sampling greedy{.max_tokens = 1, .temperature = 0};
  Session::GenerateTogether(there, greedy);
  Session::GenerateTogether(here, greedy);
  for (size_t i = 0; i < there.size(); ++i) EXPECT_LT(RelativeDistance(there[i].logits(), here[i].logits()), 0.01);
}

TEST_F(Gpu, AFileMovesBetweenTheCpuAndAnySplitOfLayers) {
  const TemporaryFile file("gpu.kvs", "");
  const Model split = OnGpu("qwen2", {.gpu_layers = 2});
  EXPECT_EQ(split.info().gpu_layers, 1);
  for (const CacheType type : {CacheType::kF16, CacheType::kQ8}) {
    Session saved(gpu_, {.method = "adakv(snapkv(16))", .ratio = 0.5, .key_type = type, .value_type = type});
    saved.Read(Text(128));
    saved.Save(file.path);
    saved.Force(Text(2, 2));
    for (const Model* model : std::array<const Model*, 3>{&gpu_, &split, &cpu_}) {
      Session loaded = Session::Load(*model, file.path);
      loaded.Force(Text(2, 2));
      EXPECT_LT(RelativeDistance(loaded.logits(), saved.logits()), 0.02) << CacheTypeName(type);
    }
  }
}

TEST_F(Gpu, AByteLimitCountsTheDevice) {
  // The software device's memory is the process's own. Its driver leaves up to 2 MB of freed heap resident, whatever
  // the text's length, so the heap is trimmed before each reading.
  // That does not reach the ends of other threads' heaps, which these make glibc give back by itself.
#ifdef __GLIBC__
  mallopt(M_TRIM_THRESHOLD, 0);
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
  // The simulated one counts its own, and its records of the work would add to the process's.
  const auto used = IsSimulated() ? simulated::UsedBytes : ResidentBytes;
  const auto most_added = [&](size_t tokens) {
    TrimHeap();
    const size_t before = used();
    size_t most = 0;
    const auto measure = [&](size_t /*done*/, size_t /*total*/) {
      TrimHeap();
      most = std::max(most, SaturatingSub(used(), before));
    };
    Session session(gpu_, {.method = "snapkv(16)", .kv_memory = 400'000, .endless = true});
    session.Read(Text(tokens), 0, {.on_progress = measure});
    session.Force(Text(8, 2));
    EXPECT_GT(session.stats().device_bytes, 0);
    return most;
  };
  most_added(1024);
  // Uncut, these would take 6.6 MB. The tokens themselves are outside the limit.
  EXPECT_LE(most_added(8000), 400'000 + (size_t{256} << 10));
}

TEST_F(Gpu, AnExactCacheHasItsWorkingSetThereAndTheRestOnDisk) {
  const Sampling sampling{.max_tokens = 6, .temperature = 0, .ignore_eos = true};
  for (const Compression& compression : {Compression{.method = "exact", .kv_memory = 900'000},
                                         Compression{.method = "exact(snapkv(16))", .budget = 100}}) {
    Session session(gpu_, InF32(compression));
    session.Read(Text(400));
    const Generation generation = session.Generate(sampling);
    EXPECT_GT(generation.drafts.drafted, 0);
    EXPECT_GT(session.stats().device_bytes, session.stats().bytes / 2);
    Session whole(cpu_, InF32({.method = "none"}));
    whole.Read(Text(400));
    whole.Force(generation.tokens);
    EXPECT_LT(RelativeDistance(session.logits(), whole.logits()), 5e-3) << compression.method;
  }
}

TEST_F(Gpu, BenchRunsBothSides) {
  const BenchReport report = BenchAgainstStock(gpu_, {.depths = {128},
                                                      .steps = 2,
                                                      .repetitions = 1,
                                                      .compression = {.method = "adakv(snapkv(16))", .ratio = 0.75},
                                                      .against = {{"f16"}}});
  ASSERT_THAT(report.rows, testing::SizeIs(2));
  for (const BenchRow& row : report.rows) EXPECT_GT(row.decode_per_second, 0) << row.name;
  EXPECT_LT(report.rows[1].cache_bytes, report.rows[0].cache_bytes);
}

TEST_F(Gpu, WhatItCannotDoIsRefusedByCause) {
  EXPECT_THAT([&] { Session(gpu_, {.method = "think"}); }, FailsWith("GPU"));
  EXPECT_THAT([&] { Session(gpu_, {.method = "keyrerotation(tova)", .key_type = CacheType::kQ8}); }, FailsWith("GPU"));
}

}  // namespace
}  // namespace kvsift
