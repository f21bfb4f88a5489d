// A full cache that is too large for the GPU. The expected logits are those of the whole cache on the CPU.
#include <gmock/gmock.h>

#include "gpu/on_gpu.h"
#include "kvsift/document.h"
#include "kvsift/service.h"
#include "runtime/engine.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/files.h"

namespace kvsift {
namespace {

const Sampling kGreedy{.max_tokens = 12, .temperature = 0, .ignore_eos = true};

/// Beside any windows and states, it has room for this share of so many tokens' f32 entries.
Model OnSmallGpu(const std::string& family, size_t tokens, double share, ModelOptions options = {}) {
  options.context = 2 * tokens;
  options.micro_batch = 128;
  const Model cpu = OnCpu(family, options);
  const ModelFacts& facts = cpu.engine().facts();
  options.kv_gpu_memory = static_cast<size_t>(share * 2 * static_cast<double>(FullBytes(facts.layers, tokens))) +
                          (facts.bounded.empty() ? 0 : 16 * FullBytes({}, tokens, facts.bounded) + 256'000);
  return OnGpu(family, options);
}

double DistanceFromCpu(const std::string& family, const Session& session, std::span<const Token> text,
                       std::span<const Token> reply, Compression types = InF32()) {
  types.method = "none";
  Session whole(OnCpu(family, {.context = 16384}), types);
  whole.Read(text);
  whole.Force(reply);
  return RelativeDistance(session.logits(), whole.logits());
}

class GpuStagedFamily : public testing::TestWithParam<std::string> {};

// A budget sends the cache to the host, however few heads a family has.
TEST_P(GpuStagedFamily, GivesTheWholeCachesLogits) {
  const Model gpu = OnGpu(GetParam(), {.micro_batch = 128});
  const std::vector<Token> text = RandomTokens(gpu, 700);
  Session session(gpu, InF32({.method = "exact", .budget = 256}));
  session.Read(text);
  const Generation reply = session.Generate(kGreedy);
  EXPECT_GT(reply.drafts.drafted, 0);
  EXPECT_LT(DistanceFromCpu(GetParam(), session, text, reply.tokens), GpuTolerance());
}

KVSIFT_FOR_EACH_FAMILY(GpuStagedFamily);

class GpuStaging : public testing::Test {
 protected:
  static constexpr size_t kTokens = 2100;
  static constexpr const char* kFamily = "qwen2";

  Model gpu_ = OnSmallGpu(kFamily, kTokens, 0.9);
  std::vector<Token> text_ = RandomTokens(gpu_, kTokens);
};

TEST_F(GpuStaging, ACacheOutgrowsTheGpuAndStaysInHostMemory) {
  Session session(gpu_, InF32());
  session.Read(std::span(text_).first(500));
  EXPECT_GT(session.stats().device_bytes, session.stats().bytes / 2);
  session.Append(std::span(text_).subspan(500));
  const Generation reply = session.Generate(kGreedy);
  EXPECT_GT(reply.drafts.accepted, 0);
  EXPECT_EQ(session.stats().disk_bytes, 0);
  EXPECT_TRUE(session.stats().exact);
  EXPECT_LE(gpu_.engine().GpuPeakBytes(), gpu_.info().kv_gpu_memory);
  EXPECT_LT(DistanceFromCpu(kFamily, session, text_, reply.tokens), GpuTolerance());
}

TEST_F(GpuStaging, CopiesOfSegmentsServeInTheirPlace) {
  // With no working set, the room beside the slots holds two spans.
  const Model gpu = OnSmallGpu(kFamily, kTokens, 1.15);
  Session session(gpu, InF32({.method = "none"}));
  session.Read(text_);
  const std::vector<Token> reply = RandomTokens(gpu, 4, 2);
  simulated::TakeCounts();
  session.Force(reply);
  if (IsSimulated()) {
    EXPECT_THAT(simulated::TakeCounts().uploaded_bytes / reply.size(),
                testing::AllOf(testing::Gt(kTokens * 1024 / 3), testing::Lt(kTokens * 1024 * 2 / 3)));
  }
  EXPECT_LT(DistanceFromCpu(kFamily, session, text_, reply), GpuTolerance());
}

TEST_F(GpuStaging, ItLeavesInTheMiddleOfAReply) {
  const Model gpu = OnSmallGpu(kFamily, 512, 2.2);
  Session session(gpu, InF32());
  session.Read(std::span(text_).first(505));
  const size_t whole = session.stats().device_bytes;
  EXPECT_GT(whole, 505 * 1024);
  const Generation reply = session.Generate(kGreedy);
  EXPECT_LT(session.stats().device_bytes, whole);
  EXPECT_LT(DistanceFromCpu(kFamily, session, std::span(text_).first(505), reply.tokens), GpuTolerance());
}

TEST_F(GpuStaging, EveryTypeAndMethodNoneWork) {
  for (const CacheType type : {CacheType::kF16, CacheType::kQ8, CacheType::kQ4}) {
    const Compression types{.key_type = type, .value_type = type};
    Compression compression = types;
    compression.budget = 300;
    Session session(gpu_, compression);
    session.Read(std::span(text_).first(1100));
    const Generation reply = session.Generate(kGreedy);
    // The GPU rounds new entries as ggml does, and the CPU by least squares.
    EXPECT_LT(DistanceFromCpu(kFamily, session, std::span(text_).first(1100), reply.tokens, types),
              type == CacheType::kQ4 ? 0.25 : 0.02)
        << CacheTypeName(type);
  }
  Session session(gpu_, InF32({.method = "none"}));
  session.Read(text_);
  const Generation reply = session.Generate(kGreedy);
  EXPECT_LT(DistanceFromCpu(kFamily, session, text_, reply.tokens), GpuTolerance());
}

TEST_F(GpuStaging, ForksShareASlot) {
  const Model gpu = OnGpu(kFamily, {.context = 4096});
  Session document(gpu, InF32({.method = "exact", .budget = 512}));
  document.Read(text_);
  std::vector<Session> forks;
  std::vector<std::vector<Token>> texts(3, text_);
  for (uint32_t index = 0; index < texts.size(); ++index) {
    const std::vector<Token> question = RandomTokens(gpu, 3 + 5 * index, 2 + index);
    forks.push_back(document.Fork());
    forks.back().Append(question);
    texts[index].insert(texts[index].end(), question.begin(), question.end());
  }
  const std::vector<Generation> replies = Session::GenerateTogether(forks, kGreedy);
  for (size_t index = 0; index < forks.size(); ++index)
    EXPECT_LT(DistanceFromCpu(kFamily, forks[index], texts[index], replies[index].tokens), GpuTolerance()) << index;
}

TEST_F(GpuStaging, SomeLayersOnTheCpuReadTheSameSegments) {
  const Model split = OnGpu(kFamily, {.context = 4096, .gpu_layers = 2});
  ASSERT_EQ(split.info().gpu_layers, 1);
  Session session(split, InF32({.method = "exact", .budget = 300}));
  session.Read(text_);
  const Generation reply = session.Generate(kGreedy);
  EXPECT_GT(session.stats().disk_read_bytes, 0);
  EXPECT_GT(reply.drafts.drafted, 0);
  EXPECT_LT(DistanceFromCpu(kFamily, session, text_, reply.tokens), GpuTolerance());
}

TEST_F(GpuStaging, WithNoRoomForSlotsTheHostAttends) {
  for (const double share : {0.0, 0.2}) {
    const Model gpu = OnSmallGpu(kFamily, 1000, share);
    Session session(gpu, InF32());
    session.Read(std::span(text_).first(1000));
    const Generation reply = session.Generate(kGreedy);
    EXPECT_LE(gpu.engine().GpuPeakBytes(), gpu.info().kv_gpu_memory);
    EXPECT_LT(DistanceFromCpu(kFamily, session, std::span(text_).first(1000), reply.tokens), GpuTolerance()) << share;
  }
}

TEST_F(GpuStaging, ALimitOnAllMemoryHolds) {
  const Model gpu = OnGpu(kFamily, {.context = 4096});
  for (const size_t limit : {600'000, 1'500'000, 2'000'000, 2'300'000, 3'000'000, 6'000'000}) {
    Session session(gpu, InF32({.kv_memory = limit}));
    session.Read(text_);
    const Generation reply = session.Generate(kGreedy);
    EXPECT_LE(session.stats().peak_bytes, limit);
    EXPECT_LT(DistanceFromCpu(kFamily, session, text_, reply.tokens), GpuTolerance()) << limit;
  }
}

TEST_F(GpuStaging, ASavedCacheOpensOnAnySizeOfGpu) {
  const TemporaryFile file("staged.kvs", "");
  Session saved(gpu_, InF32());
  saved.Read(text_);
  saved.Save(file.path);
  const std::vector<Token> more = RandomTokens(gpu_, 3, 2);
  for (const bool fits : {false, true}) {
    Session loaded = Session::Load(fits ? OnGpu(kFamily, {.context = 2 * kTokens}) : gpu_, file.path);
    loaded.Force(more);
    EXPECT_EQ(loaded.stats().device_bytes > kTokens * 1024, fits);
    EXPECT_LT(DistanceFromCpu(kFamily, loaded, text_, more), GpuTolerance());
  }
}

TEST_F(GpuStaging, ACancelledPassLosesNothing) {
  Session session(gpu_, InF32());
  std::stop_source stop;
  const auto cancel = [&](size_t done, size_t /*total*/) {
    if (done > 1900) stop.request_stop();
  };
  EXPECT_THROW(session.Read(text_, 0, {.on_progress = cancel, .stop = stop.get_token()}), Cancelled);
  session.Append(std::span(text_).subspan(session.stats().tokens_seen));
  EXPECT_LT(DistanceFromCpu(kFamily, session, text_, {}), GpuTolerance());
}

TEST_F(GpuStaging, AServiceMovesIdleCachesOffTheGpu) {
  Service service(gpu_, {.compression = InF32(), .memory = std::nullopt, .slots = 2});
  Service expected(OnCpu(kFamily, {.context = 2 * kTokens}), {.compression = InF32()});
  // Each of the short ones fits alone.
  for (const auto [tokens, seed] : {std::pair(700, 1), {700, 2}, {2100, 3}, {720, 1}, {720, 2}}) {
    const Request request{.prompt = RandomTokens(gpu_, tokens, seed), .sampling = kGreedy};
    const Reply reply = service.Submit(request).Finish();
    EXPECT_EQ(reply.text.content, expected.Submit(request).Finish().text.content);
    EXPECT_GE(reply.cached_tokens, tokens == 720 ? 672 : 0);
    EXPECT_EQ(reply.cache.device_bytes > reply.cache.bytes / 2, tokens < 2100) << tokens;
  }
  EXPECT_LE(gpu_.engine().GpuPeakBytes(), gpu_.info().kv_gpu_memory);
}

}  // namespace
}  // namespace kvsift
