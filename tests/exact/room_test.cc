// The memory and the disk that an exact cache takes.
#include <gmock/gmock.h>

#include "kvsift/document.h"
#include "store/cache_file.h"
#include "support/costs.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"
#include "support/resident.h"

namespace kvsift {
namespace {

const Sampling kForty{.max_tokens = 40, .temperature = 0, .ignore_eos = true};

TEST(ExactRoom, IsTheDefaultAtAnySize) {
  const auto method = [](const Compression& asked) {
    return Document(Babbler(), "A text.", asked).compression().method;
  };
  EXPECT_EQ(method({}), "exact");
  EXPECT_EQ(method({.kv_memory = 1 << 20}), "exact");
  EXPECT_EQ(method({.ratio = 0.5}), "exact");
  EXPECT_EQ(method({.budget = 300}), "exact");
  EXPECT_EQ(method({.budget = 300, .endless = true}), "kvzip");
}

TEST(ExactRoom, NothingIsWrittenWhileEverythingFits) {
  Session session(TinyModel(), {.kv_memory = 1'000'000});
  Session whole(TinyModel(), {.method = "none"});
  for (Session* each : {&session, &whole}) each->Read(Tokens(800));
  EXPECT_EQ(Logits(session), Logits(whole));
  EXPECT_EQ(session.stats().disk_bytes, 0);
  for (Session* each : {&session, &whole}) each->Force(Tokens(500, 2));
  EXPECT_GT(session.stats().disk_bytes, 0);
  EXPECT_LT(RelativeDistance(session.logits(), whole.logits()), 3e-3);
}

TEST(ExactRoom, APassReadsOnlyWhatDoesNotFit) {
  Session whole(LongTinyModel(), {.method = "none"});
  whole.Read(Tokens(6000));
  const size_t bytes = whole.stats().bytes;
  for (const auto& [limit, most] : {std::pair(0.98, 0.25), {0.875, 0.36}, {0.5, 0.8}}) {
    Session session(LongTinyModel(), {.kv_memory = static_cast<size_t>(limit * static_cast<double>(bytes))});
    session.Read(Tokens(6000));
    session.Force(Tokens(1));
    const size_t before = session.stats().disk_read_bytes;
    session.Force(Tokens(1));
    EXPECT_GT(session.stats().disk_read_bytes, before) << limit;
    EXPECT_LT(session.stats().disk_read_bytes - before, most * static_cast<double>(bytes)) << limit;
  }
}

TEST(ExactRoom, TheLimitHoldsWhileReadingDraftingAndVerifying) {
  const Model model(kBabblerPath, {.threads = 1, .context = 16384});
  FixCosts(model, 1e7);
  const auto run = [&](size_t tokens) {
    Session session(model, {.kv_memory = 700'000});
    session.Read(RandomTokens(model, tokens, 1));
    EXPECT_GT(session.Generate(kForty).drafts.drafted, 0);
    EXPECT_GT(session.stats().peak_bytes, 600'000);
    return session.stats().disk_bytes;
  };
  run(2000);
  ExpectResidentWithin(700'000 + kOutsideLimit,
                       [&] { EXPECT_GT(run(kIsSanitized ? 2000 : 12000), kIsSanitized ? 0 : 6'000'000); });
  EXPECT_THAT([&] { Session(model, {.kv_memory = 40'000}); }, FailsWith("exact needs more than"));
}

TEST(ExactRoom, ForksShareTheLimitAndEachPassOverTheDisk) {
  Session document(Babbler(), InF32({.kv_memory = 1'500'000}));
  Session whole(Babbler(), InF32({.method = "none"}));
  for (Session* each : {&document, &whole}) each->Read(RandomTokens(Babbler(), 2000, 1));
  const auto answer = [](const Session& from, size_t at_once) {
    std::vector<std::vector<Token>> tokens;
    size_t read = 0;
    for (uint32_t first = 0; first < 3; first += at_once) {
      std::vector<Session> forks;
      for (uint32_t seed = first; seed < first + at_once; ++seed) {
        forks.push_back(from.Fork());
        forks.back().Append(RandomTokens(Babbler(), 9, seed));
        read -= forks.back().stats().disk_read_bytes;
      }
      for (const Generation& one : Session::GenerateTogether(forks, kForty)) tokens.push_back(one.tokens);
      for (const Session& fork : forks) read += fork.stats().disk_read_bytes;
    }
    return std::pair(tokens, read);
  };
  const auto [together, read_together] = answer(document, 3);
  const auto [alone, read_alone] = answer(document, 1);
  EXPECT_EQ(together, answer(whole, 1).first);
  EXPECT_EQ(alone, together);
  EXPECT_LT(read_together, 0.7 * static_cast<double>(read_alone));
}

TEST(ExactRoom, AStoredSampleOpensInPlaceAndInMemory) {
  const Model model(FamilyPath("gemma2"), {.threads = 1});
  const std::string path = "tests/data/exact-v2.kvs";
  Session fresh(model, {.method = "none", .key_type = CacheType::kQ8, .value_type = CacheType::kQ8});
  fresh.Read(CacheFile(path).Text(model).tokens);
  fresh.Force(RandomTokens(model, 2, 1));
  for (const size_t budget : {32, 1000}) {
    Session stored = Session::Load(model, path, {.budget = budget});
    EXPECT_EQ(stored.stats().disk_bytes > 0, budget == 32);
    stored.Force(RandomTokens(model, 2, 1));
    EXPECT_LT(RelativeDistance(stored.logits(), fresh.logits()), 0.02);
  }
}

TEST(ExactRoom, OnlyAnEndlessSessionGoesOnPastTheContextByEvicting) {
  const Model model(kBabblerPath, {.threads = 1, .context = 1000});
  Session session(model, {.budget = 500, .endless = true});
  session.Read(RandomTokens(model, 980, 1), 5);
  const Generation generation = session.Generate(kForty);
  EXPECT_EQ(generation.stop, StopReason::kTokenLimit);
  EXPECT_FALSE(generation.exact);
  EXPECT_THAT(generation.warning, testing::HasSubstr("not exact"));
  EXPECT_EQ(session.stats().disk_bytes, 0);
  for (const auto& head : Heads(session)) EXPECT_THAT(head, testing::IsSupersetOf({0, 1, 2, 3, 4}));
  Session sized(model, {.budget = 500});
  sized.Read(RandomTokens(model, 980, 1));
  const Generation bounded = sized.Generate(kForty);
  EXPECT_EQ(bounded.stop, StopReason::kContextFull);
  EXPECT_TRUE(bounded.exact);
  Session named(model, {.method = "exact", .kv_memory = 400'000, .endless = true});
  EXPECT_THAT([&] { named.Read(RandomTokens(model, 1200, 1)); }, FailsWith<ContextOverflow>("longer than the context"));
}

}  // namespace
}  // namespace kvsift
