// Methods for which the session digests tokens or replays them, and those made of stages.
#include <gmock/gmock.h>

#include "support/errors.h"
#include "support/models.h"

namespace kvsift {
namespace {

Compression Exact(std::string method) {
  return {.method = std::move(method), .ratio = 0.6, .key_type = CacheType::kF32, .value_type = CacheType::kF32};
}

TEST(Gathering, TheMicroBatchDoesNotChangeWhatIsKept) {
  const Model small("tests/parity/model.gguf", {.threads = 1, .micro_batch = 37});
  for (const char* method : {"expectedattention", "compactor(chunk_size=100)", "chunk(snapkv(8), chunk_length=300)",
                             "kvcompose(agg_task=mean)", "kvzip(kvzip_plus_normalization=true, chunk_size=400)"}) {
    Session usual(TinyModel(), Exact(method));
    Session piecemeal(small, Exact(method));
    usual.Read(Tokens(700));
    piecemeal.Read(Tokens(700));
    EXPECT_EQ(usual.kept(), piecemeal.kept()) << method;
  }
}

TEST(Gathering, ACancelledReplayLeavesTheTextWholeAndUsable) {
  Session session(TinyModel(), Exact("kvzip"));
  std::stop_source source;
  std::vector<size_t> progress;
  const auto follow = [&](size_t done, size_t /*total*/) {
    if (progress.emplace_back(done) > 600) source.request_stop();
  };
  EXPECT_THROW(session.Read(Tokens(1000), 0, {.on_progress = follow, .stop = source.get_token()}), Cancelled);
  EXPECT_TRUE(std::ranges::is_sorted(progress));
  Session plain(TinyModel(), InF32({.method = "knorm", .ratio = 0}));
  plain.Read(Tokens(1000));
  for (Session* one : {&session, &plain}) one->Force(Tokens(2));
  EXPECT_EQ(session.kept(), plain.kept());
  EXPECT_EQ(Logits(session), Logits(plain));
}

TEST(Gathering, ASecondTextIsCutAndTheFirstLeftAsItWas) {
  Session session(TinyModel(), Exact("kvzip"));
  session.Read(Tokens(500));
  const auto first = Heads(session);
  session.Read(Tokens(500, 2));
  EXPECT_EQ(session.stats().entries_mean, 400);
  for (size_t head = 0; head < first.size(); ++head)
    EXPECT_TRUE(std::ranges::includes(Heads(session)[head], first[head]));
}

TEST(Gathering, ARatioLeavesNoSideDataBehind) {
  Session plain(TinyModel(), Exact("keydiff"));
  plain.Read(Tokens(500));
  for (const char* method : {"expectedattention", "compactor", "chunk(snapkv)"}) {
    Session session(TinyModel(), Exact(method));
    session.Read(Tokens(500));
    EXPECT_EQ(session.stats().bytes, plain.stats().bytes) << method;
  }
}

TEST(Stages, ThinkFreesItsShareOfTheKeysWhereverItStands) {
  for (const char* method : {"think(0.5)", "composed([think(0.5), knorm([], compression_ratio=0.5)])",
                             "composed([knorm([], compression_ratio=0.5), think(0.5)])"}) {
    Session session(TinyModel(), {.method = method});
    for (int texts = 1; texts <= (std::string_view(method).starts_with("think") ? 2 : 1); ++texts) {
      session.Read(Tokens(640));
      // Half of a key of 32 channels, a value and a tag, in each of 6 heads.
      EXPECT_EQ(session.stats().bytes, session.stats().entries_mean * 6 * (32 + 64 + 8)) << method;
    }
  }
}

TEST(Stages, CombinationsThatCannotWorkAreRefused) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"composed(knorm)", "list of methods"},
      {"composed([knorm(compression_ratio=0.5), keydiff])", "every method a compression_ratio"},
      {"composed([finch, knorm])", "without a question"},
      {"keyrerotation(think)", "refill"},
      {"composed([streamingllm, think])", "refill"},
      {"adakv(composed([knorm, keydiff]))", "scores each entry"},
      {"cam(adakv(knorm))", "same count in every head"},
      {"chunk(kvzip)", "running the model again"},
      {"block(snapkv)", "use --chunk"},
      {"criticalkv(chunkkv(knorm))", "top scores"},
      {"merging(elastic)", "drops what it evicts"},
      {"prefilldecoding(knorm, keydiff)", "must be a decoding method"},
      {"prefilldecoding(h2o, cam(knorm))", "cannot share a cache"},
      {"think(compression_ratio=0.5)", "takes no ratio"},
      {"knorm(compression_ratio=1)", "compression_ratio"},
      {"perlayercompression(knorm, [0.5, 2])", "holds \"2\""}};
  for (const auto& one : cases)
    EXPECT_THAT([&] { Compression{.method = one.first}.Validate(); }, FailsWith(one.second)) << one.first;
}

}  // namespace
}  // namespace kvsift
