// What must hold for every architecture.
#include <gmock/gmock.h>

#include "kvsift/check.h"
#include "runtime/engine.h"
#include "runtime/stock_session.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/files.h"
#include "support/models.h"
#include "support/resident.h"

namespace kvsift {
namespace {

class Family : public testing::TestWithParam<std::string> {
 protected:
  std::vector<Token> Text(size_t count, uint32_t seed = 1) const { return RandomTokens(model_, count, seed); }
  bool IsHybrid() const {
    return GetParam().starts_with("lfm") || GetParam() == "qwen35" || GetParam() == "mamba_hybrid";
  }

  Model model_{FamilyPath(GetParam()), {.threads = 1, .micro_batch = 128}};
};
KVSIFT_FOR_EACH_FAMILY(Family);

TEST_P(Family, MatchesStockPastItsWindow) {
  const CheckResult result = CheckAgainstStock(model_, {.prefill = 300, .steps = 24});
  EXPECT_THAT((std::array{result.error, result.fork_error, result.batch_error, result.rotation_error.value_or(1)}),
              testing::Each(testing::AllOf(testing::Gt(0), testing::Lt(1e-3))));
  EXPECT_EQ(model_.engine().pass_sequences(), kMaxPassSequences);
}

TEST_P(Family, CompressesForksSavesAndLoads) {
  const TemporaryFile file("family.kvs", "");
  Session full(model_);
  full.Read(Text(256));
  for (const char* method : {"snapkv(16)", "kvzip", "elastic"}) {
    SCOPED_TRACE(method);
    Session session(model_, {.method = method, .ratio = 0.5});
    session.Read(Text(256));
    EXPECT_NEAR(session.stats().ratio, 0.5, 0.01);
    EXPECT_LT(session.stats().bytes, full.stats().bytes);
    session.Save(file.path);
    Session fork = session.Fork();
    Session loaded = Session::Load(model_, file.path);
    // It would spoil the others, if they shared anything that it writes.
    session.Fork().Force(Text(3, 9));
    for (Session* each : {&session, &fork, &loaded}) {
      each->Append(Text(9, 2));
      each->Force(Text(3, 3));
    }
    EXPECT_EQ(Logits(fork), Logits(session));
    EXPECT_EQ(Logits(loaded), Logits(session));
    EXPECT_EQ(loaded.kept(), session.kept());
  }
}

TEST_P(Family, ScoringLeavesNoTrace) {
  Session plain(model_, InF32());
  plain.ReadWithQuestion(Text(150), Text(8, 2));
  // Each runs other tokens, and then removes a single entry in all or none.
  for (const char* method : {"kvzip", "finch(rerotate_keys=false)"}) {
    Session session(model_, InF32({.method = method, .budget = 158, .chunk = 50}));
    session.ReadWithQuestion(Text(150), Text(8, 2));
    EXPECT_LT(RelativeDistance(session.logits(), plain.logits()), 1e-3) << method;
  }
}

TEST_P(Family, ForksDecodeTogetherAsTheyDoAlone) {
  Session document(model_, InF32());
  document.Read(Text(120));
  const Sampling greedy{.max_tokens = 4, .temperature = 0};
  std::vector<Session> forks;
  std::vector<Session> alone;
  for (const uint32_t seed : {2, 3, 4}) {
    forks.emplace_back(document.Fork()).Append(Text(seed, seed));
    alone.emplace_back(forks.back().Fork()).Generate(greedy);
  }
  Session::GenerateTogether(forks, greedy);
  for (size_t i = 0; i < forks.size(); ++i) EXPECT_LT(RelativeDistance(forks[i].logits(), alone[i].logits()), 1e-3);
}

TEST_P(Family, ARewindIsExactOrIsNotOffered) {
  const std::vector<Token> tokens = Text(200);
  Sequence sequence(MakePlan(model_, InF32()));
  Drive(Prefiller(sequence).Append(tokens));
  const size_t left = std::max<size_t>(sequence.RewindLimit(), 100);
  EXPECT_EQ(left == tokens.size(), IsHybrid());
  sequence.Rewind(left);
  Drive(Prefiller(sequence).Append(Text(2, 2)));
  StockSession stock(model_, 256, false, CacheType::kF32);
  stock.Feed(std::span(tokens).first(left));
  EXPECT_LT(RelativeDistance(sequence.logits, stock.Feed(Text(2, 2))), 1e-3);
}

TEST_P(Family, ACancelledBatchIsRolledBack) {
  const std::vector<Token> tokens = Text(120);
  std::vector<Sequence> forks(2, Sequence(MakePlan(model_, InF32())));
  Drive(Prefiller(forks[0]).Append(tokens));
  forks[1] = forks[0];
  const std::array batch = {forks.data(), &forks[1]};
  StepTogether(batch, Text(2, 2), {});
  // The pass itself sees the request, after its first operations have run.
  std::stop_source source;
  source.request_stop();
  for (Sequence& fork : forks) {
    Passes step = Step(fork, Text(1, 9)[0]);
    ASSERT_TRUE(step.Resume());
    EXPECT_THROW(model_.engine().Forward(step.forward().items, source.get_token()), Cancelled);
  }
  // A fork that goes on and is dropped leaves its state in llama.cpp's tensors.
  Drive(Prefiller(*std::make_unique<Sequence>(forks[1])).Append(Text(5, 9)));
  StepTogether(batch, Text(2, 3), {});
  for (size_t fork = 0; fork < forks.size(); ++fork) {
    StockSession stock(model_, 256, false, CacheType::kF32);
    stock.Feed(tokens);
    EXPECT_LT(RelativeDistance(forks[fork].logits, stock.Feed(std::array{Text(2, 2)[fork], Text(2, 3)[fork]})), 1e-3);
  }
}

TEST_P(Family, AByteLimitHoldsPastTheContext) {
  const Model model(FamilyPath(GetParam()), {.threads = 1, .context = 400, .micro_batch = 64});
  // Llama 4's chunks of 8,192 tokens take 6.4 MiB.
  const size_t limit = GetParam() == "llama4" ? 7'200'000 : 900'000;
  const auto run = [&](size_t tokens) {
    Session session(model, {.method = "snapkv(16)", .kv_memory = limit, .endless = true});
    session.Read(Text(tokens));
    session.Force(Text(20, 2));
    EXPECT_EQ(session.stats().tokens_seen, tokens + 20);
  };
  run(500);
  ExpectResidentWithin(limit + kOutsideLimit, [&] { run(kIsSanitized ? 0 : 10000); });
}

TEST(Families, SlidingLayersHoldOnlyTheirWindow) {
  const Model model(FamilyPath("gemma3"), {.threads = 1});
  EXPECT_THAT((std::array{model.info().layers, model.info().sliding_layers, model.info().window}),
              testing::ElementsAre(1, 5, 96));
  Session session(model);
  session.Read(RandomTokens(model, 1024));
  // An entry is a key and a value of 32 halves, and a tag. A window's ends may each leave part of a page empty.
  EXPECT_LE(session.stats().bytes, 2 * (1024 + 5 * (96 + 64)) * (128 + 8));
}

TEST(Families, AChunkedLayerStartsAnewAtEachChunk) {
  const Model model(FamilyPath("llama4"), {.threads = 1});
  const std::vector<Token> tokens = RandomTokens(model, 8230);
  Session session(model, InF32());
  StockSession stock(model, tokens.size(), false, CacheType::kF32);
  // The third batch has tokens on both sides of position 8,192.
  size_t done = 0;
  for (const size_t end : {8180, 8181, 8200, 8201, 8230}) {
    const auto batch = std::span(tokens).first(end).subspan(std::exchange(done, end));
    session.Append(batch);
    EXPECT_LT(RelativeDistance(session.logits(), stock.Feed(batch)), 1e-3) << end;
  }
}

TEST(Families, LayersThatShareACacheHoldNoneOfTheirOwn) {
  const Model model(FamilyPath("gemma4"), {.threads = 1});
  EXPECT_THAT((std::array{model.info().layers, model.info().sliding_layers}), testing::ElementsAre(2, 2));
}

TEST(Families, LongRopeFollowsTheContextAsStockDoes) {
  const auto logits = [](const std::string& name, size_t context) {
    const Model model(FamilyPath(name), {.threads = 1, .context = context});
    Session session(model, InF32());
    session.Read(RandomTokens(model, 60));
    return Logits(session);
  };
  // These two have the same factors for both lengths. llama.cpp takes the long ones for a context past 1,024.
  EXPECT_EQ(logits("phi3", 1024), logits("phi3_short", 1024));
  EXPECT_EQ(logits("phi3", 1025), logits("phi3_long", 1025));
  EXPECT_GT(RelativeDistance(logits("phi3", 1024), logits("phi3", 1025)), 1e-2);
}

TEST(Families, AMethodThatCannotWorkIsRefusedByCause) {
  const Model latent(FamilyPath("deepseek2"), {.threads = 1});
  for (const char* method : {"think", "merging(snapkv)", "cam(snapkv)"})
    EXPECT_THAT([&] { Session(latent, {.method = method}); }, FailsWith("latent")) << method;
}

}  // namespace
}  // namespace kvsift
