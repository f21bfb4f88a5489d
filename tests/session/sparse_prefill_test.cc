#include <gmock/gmock.h>

#include "kvsift/cache_file.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

Session ReadSparsely(const Model& model, Compression compression, double share, size_t tokens) {
  compression.sparse_prefill = share;
  Session session(model, compression);
  session.Read(RandomTokens(model, tokens, 1));
  return session;
}

class SparseFamily : public testing::TestWithParam<std::string> {};
KVSIFT_FOR_EACH_FAMILY(SparseFamily);

TEST_P(SparseFamily, AShareThatEveryPageDrawsGivesTheDenseLogits) {
  const Model model(FamilyPath(GetParam()), {.threads = 1, .micro_batch = 100});
  const Session dense = ReadSparsely(model, InF32({.method = "none"}), 0, 480);
  for (const Compression& compression : {Compression{.method = "none"}, {.method = "exact", .budget = 64}})
    EXPECT_LT(RelativeDistance(ReadSparsely(model, InF32(compression), 1e-30, 480).logits(), dense.logits()), 1e-3);
}

TEST(SparseReading, LosesALittleOnAnyThreadsAndTypeAndSaysSo) {
  for (const CacheType type : kCacheTypes) {
    const Compression whole{.method = "none", .key_type = type, .value_type = type};
    const Session dense = ReadSparsely(TinyModel(), whole, 0, 1200);
    const Session sparse = ReadSparsely(TinyModel(), whole, 1, 1200);
    EXPECT_TRUE(dense.stats().exact);
    EXPECT_FALSE(sparse.stats().exact);
    EXPECT_EQ(sparse.stats().bytes, dense.stats().bytes);
    EXPECT_GT(RelativeDistance(sparse.logits(), dense.logits()), 1e-4);
    EXPECT_LT(RelativeDistance(ReadSparsely(ThreadedTinyModel(), whole, 1, 1200).logits(), sparse.logits()), 1e-4);
  }
}

TEST(SparseReading, SkipsPagesOnDiskToo) {
  const Model model("tests/parity/model.gguf", {.threads = 2, .context = 4096, .micro_batch = 128});
  const Compression spilling = InF32({.method = "exact", .budget = 160});
  const Session sparse = ReadSparsely(model, spilling, 1, 2112);
  const Session dense = ReadSparsely(model, spilling, 0, 2112);
  const Session in_memory = ReadSparsely(model, InF32({.method = "none"}), 1, 2112);
  EXPECT_LT(RelativeDistance(sparse.logits(), in_memory.logits()),
            RelativeDistance(dense.logits(), in_memory.logits()) / 2);
  EXPECT_FALSE(sparse.stats().exact);
}

TEST(SparseReading, StaysWithinAByteLimitAndGoesOn) {
  for (const char* method : {"exact", "recall", "knorm", "kvzip", "exact(snapkv)", "h2o", "streamingllm"}) {
    const size_t limit = 900'000;
    Session session = ReadSparsely(LongTinyModel(), {.method = method, .kv_memory = limit}, 0.05, 2000);
    session.Force(Tokens(5, 3));
    session.Append(Tokens(400, 2));
    EXPECT_EQ(session.stats().tokens_seen, 2405) << method;
    EXPECT_LE(session.stats().peak_bytes, limit) << method;
  }
}

TEST(SparseReading, AShortTextStaysExactAndASavedLongOneDoesNot) {
  EXPECT_TRUE(ReadSparsely(TinyModel(), {}, 1, 200).stats().exact);
  const TemporaryFolder folder("sparse");
  const std::string path = folder.path + "/sparse.kvs";
  ReadSparsely(TinyModel(), {}, 0.25, 900).Save(path);
  EXPECT_EQ(InspectCacheFile(path).compression.sparse_prefill, 0.25);
  EXPECT_FALSE(Session::Load(TinyModel(), path).stats().exact);
}

TEST(SparseReading, AShareOutsideZeroToOneIsRefused) {
  for (const double share : {-0.1, 1.5, double{NAN}})
    EXPECT_THAT([&] { Compression{.sparse_prefill = share}.Validate(); }, FailsWith("from 0 to 1"));
}

}  // namespace
}  // namespace kvsift
