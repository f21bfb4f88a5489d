// When each method acts, on the tiny model.
#include <set>

#include "support/errors.h"
#include "support/models.h"

namespace kvsift {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::SizeIs;

TEST(Decoding, ABudgetStaysFlatForTwoThousandTokensAndKeepsTheNewest) {
  for (const char* method : {"elastic", "local", "h2o", "knorm", "streamingllm"}) {
    Session session(TinyModel(), {.method = method, .budget = 128});
    session.Read(Tokens(20));
    session.Force(Tokens(200, 2));
    const size_t peak = session.stats().peak_bytes;
    session.Force(Tokens(1800, 3), [&](std::span<const float> /*logits*/) {
      const size_t newest = session.stats().tokens_seen - 1;
      for (const auto& head : Heads(session)) ASSERT_TRUE(head.size() == 128 && head.back() == newest) << method;
    });
    EXPECT_EQ(session.stats().peak_bytes, peak) << method;
  }
}

TEST(Decoding, ElasticLocalAndH2oHoldTheirRatioAsTokensCome) {
  for (const char* method : {"elastic", "local", "h2o"}) {
    Session session(TinyModel(), {.method = method, .ratio = 0.7});
    session.Read(Tokens(1000));
    session.Force(Tokens(101));
    EXPECT_THAT(Heads(session), Each(SizeIs(331))) << method;
  }
}

TEST(Decoding, RepeatedKnormSaws) {
  Session session(TinyModel(), {.method = "knorm(keep_ratio=0.98, prune_after=1000, repeat=true)"});
  session.Read(Tokens(990));
  std::set<size_t> sizes;
  session.Force(Tokens(70), [&](std::span<const float> /*logits*/) { sizes.insert(session.kept()[2][0].size()); });
  EXPECT_EQ(*sizes.begin(), 980);
  EXPECT_EQ(*sizes.rbegin(), 999);
  EXPECT_THAT(session.kept()[0], Each(SizeIs(1060)));
}

TEST(Knorm, PruneAfterAboveTheLengthKeepsAll) {
  Session session(TinyModel(), {.method = "knorm([], prune_after=8)", .ratio = 0.5, .min_tokens = 0});
  session.Read(Tokens(7));
  EXPECT_THAT(Heads(session), Each(SizeIs(7)));
}

TEST(SimLayerKv, LazyLayersStayBoundedWhileDecoding) {
  for (const std::string probe : {"prefill", "decode"}) {
    Session session(TinyModel(), {.method = "simlayerkv(n_recent=32, probe=" + probe + ")", .ratio = 0.25});
    session.Read(Tokens(400));
    EXPECT_THAT(session.stats().lazy_layers, SizeIs(probe == "prefill" ? 1 : 0));
    session.Force(Tokens(100));
    const std::vector<size_t> lazy = session.stats().lazy_layers;
    ASSERT_THAT(lazy, SizeIs(1));
    for (size_t layer = 0; layer < 3; ++layer)
      EXPECT_THAT(session.kept()[layer], Each(SizeIs(layer == lazy[0] ? 36 : 500)));
  }
}

TEST(SimLayerKv, APromptWithinTheWindowMakesNoLayerLazy) {
  for (const char* method : {"simlayerkv(n_recent=200)", "simlayerkv(n_recent=200, probe=decode)"}) {
    for (const auto ratio : {std::optional<double>(), std::optional(0.5)}) {
      Session session(TinyModel(), {.method = method, .ratio = ratio});
      session.Read(Tokens(150));
      session.Force(Tokens(100));
      EXPECT_THAT(Heads(session), Each(SizeIs(250))) << method;
    }
  }
}

TEST(Finch, TheQuotaGrowsWithTheTextRead) {
  Session session(TinyModel(), {.method = "finch", .ratio = 0.5, .chunk = 4, .min_tokens = 0});
  std::vector<double> carried;
  const auto on_progress = [&](size_t /*done*/, size_t /*total*/) { carried.push_back(session.stats().entries_mean); };
  session.ReadWithQuestion(Tokens(8), Tokens(2, 2), 0, {.on_progress = on_progress});
  EXPECT_THAT(carried, ElementsAre(2, 3));
  EXPECT_THAT(Heads(session), Each(ElementsAre(testing::_, testing::_, testing::_, 8, 9)));
  EXPECT_EQ(session.stats().context_used, 5);
}

TEST(Finch, ReadsPastTheContextWithAFlatPeak) {
  const auto peak = [](size_t tokens) {
    Session session(TinyModel(), {.method = "finch(schedule=fill)", .budget = 256, .chunk = 128});
    session.ReadWithQuestion(Tokens(tokens), Tokens(10, 2));
    EXPECT_EQ(session.stats().context_used, 256);
    return session.stats().peak_bytes;
  };
  EXPECT_EQ(peak(10'000), peak(1000));
}

TEST(Finch, BadInputAndCancellingLeaveNoQuestionBehind) {
  Session session(TinyModel(), {.method = "finch", .budget = 50, .chunk = 100});
  EXPECT_THAT([&] { session.ReadWithQuestion(Tokens(300), {}); }, FailsWith("there is none"));
  EXPECT_THAT([&] { session.ReadWithQuestion(Tokens(300), Tokens(60)); }, FailsWith("cannot hold the 60"));
  EXPECT_EQ(session.stats().tokens_seen, 0);
  std::stop_source stop;
  const Observer observer{.on_progress = [&](size_t /*done*/, size_t /*total*/) { stop.request_stop(); },
                          .stop = stop.get_token()};
  EXPECT_THROW(session.ReadWithQuestion(Tokens(300), Tokens(5), 0, observer), Cancelled);
  EXPECT_EQ(session.stats().tokens_seen, 100);
}

TEST(Rerotation, LetsAGenerationOutgrowTheContext) {
  const Model model("tests/parity/model.gguf", {.threads = 2, .context = 200});
  for (const char* method : {"streamingllm", "keyrerotation(snapkv)"}) {
    Session session(model, {.method = method, .budget = 150, .chunk = 50});
    session.Read(Tokens(500));
    session.Force(Tokens(700));
    EXPECT_LE(session.stats().context_used, 200);
  }
  Session read_whole(model, {.method = "streamingllm", .budget = 150, .chunk = 0});
  EXPECT_NO_THROW(read_whole.Force(Tokens(300)));
  Session plain(model, {.method = "snapkv", .budget = 150, .chunk = 50});
  EXPECT_THAT([&] { plain.Read(Tokens(500)); }, FailsWith("--method finch --budget 50 --chunk 50"));
  EXPECT_NO_THROW(Session(model, {.method = "finch", .budget = 50, .chunk = 50}).Read(Tokens(500)));
}

TEST(Rerotation, QFilterKeepsTheScoreThatAKeyHadAtFirst) {
  // Layer 0's keys depend on no other token, so its first scores are those that a single pass gives.
  const std::string filter = "qfilter('tests/data/tiny-v1.cal.json')";
  const auto first_layer = [&](const std::string& method) {
    Session session(TinyModel(), {.method = method, .budget = 50, .chunk = 0});
    session.Read(Tokens(200));
    session.Force(Tokens(1, 2));
    return session.kept()[0];
  };
  EXPECT_EQ(first_layer("keyrerotation(" + filter + ")"), first_layer(filter));
}

}  // namespace
}  // namespace kvsift
