// What is drafted, and by what, changes the time of a reply and nothing else.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "runtime/drafting/draft_model.h"
#include "session/drafting/rounds.h"
#include "session/generate.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "support/costs.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/files.h"
#include "support/models.h"
#include "support/resident.h"

namespace kvsift {
namespace {

Sequence Prefilled(const Model& model, const Compression& compression, std::span<const Token> text) {
  Sequence sequence(MakePlan(model, compression));
  Drive(Prefiller(sequence).Append(text));
  return sequence;
}

Generation ReplyOf(Sequence& sequence, const Sampling& sampling) {
  return Generate(std::array{&sequence}, sampling, {})[0];
}

TEST(PassCosts, LearnWhatEachPartOfAPassTakes) {
  PassCosts costs(DemoModel().info(), DemoModel().engine().facts().layers);
  const auto arithmetic = [](const PassLoad& load) {
    return 0.02 + 0.001 * load.generated + 4e-7 * load.products + 1e-10 * load.entry_bytes;
  };
  const auto load_of = [](double tokens, double entries, double streamed = 0) {
    return PassLoad{.generated = tokens - 1,
                    .products = (tokens - 1) * entries,
                    .entry_bytes = 2e4 * entries,
                    .streamed_bytes = streamed};
  };
  std::mt19937 random(1);
  for (size_t pass = 0; pass < 300; ++pass) {
    const PassLoad load = load_of(random() % 2 == 0 ? 1 : 30, random() % 2 == 0 ? 500 : 30'000);
    // Now and then another program holds one up.
    costs.Note(load, arithmetic(load) * (pass % 100 == 20 ? 50 : 1), 0);
  }
  for (const PassLoad& load : {load_of(1, 500), load_of(1, 30'000), load_of(12, 9000), load_of(60, 30'000)})
    EXPECT_NEAR(costs.Seconds(load) / arithmetic(load), 1, 0.15);
  const PassLoad spilled = load_of(5, 30'000, 6e8);
  for (size_t pass = 0; pass < 3; ++pass) costs.Note(spilled, 2, 2 - arithmetic(spilled));
  EXPECT_NEAR(costs.Seconds(spilled), 2, 0.1);
  // The disk hides a few more tokens.
  EXPECT_NEAR(costs.Seconds(load_of(30, 30'000, 6e8)), costs.Seconds(spilled), 0.01);
  costs.Fix();
  costs.Note(spilled, 9, 8);
  EXPECT_NEAR(costs.Seconds(spilled), 2, 0.1);
}

TEST(DraftPace, LearnsHowFarToTrustALead) {
  for (const double right : {0.5, 0.97}) {
    DraftPace pace(0.16, 0.94);
    for (int verdict = 0; verdict < 300; ++verdict)
      pace.NoteVerdict(3, std::floor((verdict + 1) * right) > std::floor(verdict * right));
    EXPECT_NEAR(pace.ChancesOf(3).token, right, 0.08);
    EXPECT_NEAR(pace.acceptance(), right, 0.08);
    EXPECT_LT(pace.ChancesOf(0).token, pace.ChancesOf(6).token);
    EXPECT_LT(pace.ChancesOf(0).token + pace.ChancesOf(0).rival, 1);
  }
}

TEST(Guess, NamesTheRivalAndHowFarBehindItIs) {
  std::vector<float> logits(Babbler().info().vocabulary, -20);
  logits[50] = 3;
  logits[60] = 2.7F;
  logits[70] = 1;
  const auto guess = [&](const Sampling& sampling) {
    return Sampler(Babbler().engine(), sampling, {}).GuessFrom(logits);
  };
  EXPECT_THAT(guess({.temperature = 0}), testing::FieldsAre(50, 3, 60));
  EXPECT_THAT(guess({.temperature = 0, .logit_bias = {{60, -9}}}), testing::FieldsAre(50, 6, 70));
  EXPECT_THAT(guess({.temperature = 0, .logit_bias = {{60, -9}, {70, -9}}}), testing::FieldsAre(50, 7, std::nullopt));
  for (uint32_t seed = 0; seed < 50; ++seed) {
    const Sampler::Guess sampled = guess({.seed = seed});
    EXPECT_EQ(sampled.token, Sampler(Babbler().engine(), {.seed = seed}, {}).Next(logits));
    EXPECT_NE(sampled.rival, sampled.token);
  }
}

TEST(Draft, VerifiesTheLikeliestTokensThatPayWithTheLikeliestPathFirst) {
  const Model model(kBabblerPath, {.threads = 1});
  const Sequence sequence = Prefilled(model, {}, RandomTokens(model, 50));
  FixCosts(model);
  const PassClock clock(model.engine(), sequence.cache, true, 1);
  const auto chosen = [&](size_t tokens, size_t branches, double price) {
    Draft draft(std::array{1, 2}, {tokens, 9, branches, 1, price / clock.Marginal(1), clock});
    const size_t first = draft.Add({.token = 10, .chance = 0.6});
    const size_t rival = draft.Add({.token = 20, .chance = 0.4});
    draft.Add({.token = 21, .parent = rival, .chance = 0.9});
    draft.Add({.token = 11, .parent = first, .chance = 0.5});
    draft.Add({.token = 12, .parent = first, .chance = 0.1});
    draft.Choose(0, false);
    return std::pair(draft.tokens(), std::vector(draft.tree().parents.begin(), draft.tree().parents.end()));
  };
  using testing::ElementsAre;
  EXPECT_THAT(chosen(9, 9, 0.2), testing::Pair(ElementsAre(1, 2, 10, 11, 20, 21), ElementsAre(0, 0, 1, 0, 3)));
  EXPECT_THAT(chosen(9, 9, 0.01).first, ElementsAre(1, 2, 10, 11, 12, 20, 21));
  EXPECT_THAT(chosen(3, 9, 0.01).first, ElementsAre(1, 2, 10, 20, 21));
  EXPECT_THAT(chosen(9, 0, 0.01).first, ElementsAre(1, 2, 10, 11));
  EXPECT_THAT(chosen(9, 9, 0.7).first, ElementsAre(1, 2));
}

TEST(Draft, PricesATokenByThoseThatAreVerifiedBeforeIt) {
  const Model model(kBabblerPath, {.threads = 1});
  const Sequence sequence = Prefilled(model, {.budget = 128}, RandomTokens(model, 900));
  FixCosts(model, 1e12);
  const PassClock no_disk(model.engine(), sequence.cache, true, 1);
  const double arithmetic = no_disk.Seconds(20);
  // The disk takes as long as the arithmetic of 20 tokens.
  FixCosts(model, PassLoad::Of(sequence.cache, true, 1).streamed_bytes / arithmetic);
  Draft draft(std::array{1}, {63, 63, 0, 1, 1 / arithmetic, PassClock(model.engine(), sequence.cache, true, 1)});
  for (size_t node = 0; node < 60;) node = draft.Add({.token = 10, .parent = node, .chance = 0.99});
  EXPECT_EQ(draft.RankOf(5), 6);
  // In units of the disk's time, which hides the first tokens best.
  const auto pass = [&](double tokens) { return std::cbrt(1 + std::pow(no_disk.Seconds(tokens) / arithmetic, 3)); };
  EXPECT_NEAR(draft.PriceBelow(2), pass(4) - pass(3), 1e-5);
  EXPECT_NEAR(draft.PriceBelow(50), pass(52) - pass(51), 1e-5);
  const size_t unlikely = draft.Add({.token = 20, .chance = 0.01});
  EXPECT_GE(draft.PriceBelow(unlikely), draft.PriceBelow(50));
}

TEST(Rounds, ASlowerDiskGetsMoreTokensFromEachPass) {
  const Model& model = DemoModel();
  const Sequence start =
      Prefilled(model, {.budget = 256}, model.Tokenize(ContentOf("examples/station-handbook.txt").substr(0, 2000)));
  const Sampling sampling{.max_tokens = kIsSanitized ? 30 : 60, .seed = 1, .ignore_eos = true};
  const auto reply = [&](double disk) {
    FixCosts(model, disk);
    Sequence sequence = start;
    const double before = model.engine().costs().totals().passes;
    const Generation generation = ReplyOf(sequence, sampling);
    return std::pair(generation, model.engine().costs().totals().passes - before);
  };
  const auto [slow, slow_passes] = reply(1e6);
  const auto [fast, fast_passes] = reply(1e12);
  EXPECT_EQ(slow.tokens, fast.tokens);
  EXPECT_LT(1.5 * slow_passes, fast_passes);
}

TEST(Rounds, AWorkingSetDraftsInMemoryOnlyWhereItPays) {
  const Model model(kBabblerPath, {.threads = 1, .context = 8192});
  const Sequence start = Prefilled(model, {}, RandomTokens(model, 4200));
  const Sampling sampling{.max_tokens = 60, .seed = 1, .ignore_eos = true, .lookup = false};
  // The machine that it is told of takes this long for a token's attention, and a second to read the cache.
  const auto reply = [&](double attention_seconds) {
    PassCosts costs(model.info(), model.engine().facts().layers);
    const PassLoad two = PassLoad::Of(start.cache, true, 2);
    for (size_t pass = 0; pass < 200; ++pass) {
      costs.Note({}, 0.01, 0);
      costs.Note({.entry_bytes = two.entry_bytes}, 1, 0);
      costs.Note({.products = two.products}, attention_seconds, 0);
    }
    costs.Fix();
    model.engine().SetCosts(costs);
    Sequence sequence = start;
    Generation generation = ReplyOf(sequence, sampling);
    EXPECT_EQ(sequence.cache.heads().entries(), 0);
    EXPECT_EQ(sequence.Stats().disk_bytes, 0);
    return generation;
  };
  const Generation drafted = reply(0.02);
  const Generation stepped = reply(0.9);
  EXPECT_EQ(drafted.tokens, stepped.tokens);
  EXPECT_GT(drafted.drafts.accepted, 10);
  EXPECT_EQ(stepped.drafts.drafted, 0);
}

TEST(Remainders, BringADraftNearerToTheWholeCache) {
  const Model model(kBabblerPath, {.threads = 1});
  Sequence sequence = Prefilled(model, {.budget = 200}, RandomTokens(model, 2000));
  std::array<double, 2> distances{};
  for (const Token token : RandomTokens(model, 12, 2)) {
    std::array<std::vector<float>, 2> drafts;
    for (size_t index = 0; index < drafts.size(); ++index) {
      TokenCache fork = sequence.cache.WithoutFull();
      if (index == 1) fork.heads().remainders = nullptr;
      fork.Append({&token, 1});
      model.engine().Forward({&fork, 1, &drafts.at(index)}, {});
    }
    Drive(Step(sequence, token));
    for (size_t index = 0; index < drafts.size(); ++index)
      distances.at(index) += RelativeDistance(drafts.at(index), sequence.logits);
  }
  EXPECT_LT(distances[0], 0.9 * distances[1]);
}

class DraftModelFamily : public testing::TestWithParam<std::string> {};
KVSIFT_FOR_EACH_FAMILY(DraftModelFamily);

/// A model drafts for itself almost without fail, and another's drafts are of no use.
TEST_P(DraftModelFamily, GivesTheTokensOfSingleSteps) {
  const std::string path = FamilyPath(GetParam());
  const Model alone(path, {.threads = 1});
  for (const std::string& drafting : {path, std::string(kBabblerPath)}) {
    const Model model(path, {.threads = 1, .micro_batch = 64, .draft_model = drafting});
    // So that its drafts seem free.
    PassCosts costs(model.info(), {});
    for (size_t pass = 0; pass < 50; ++pass) costs.Note({}, 1, 0);
    costs.Fix();
    model.engine().SetCosts(costs);
    Session session(model);
    Session stepping(alone, {.method = "none"});
    for (const float temperature : {0.0F, 0.8F}) {
      const Sampling sampling{
          .max_tokens = 50, .temperature = temperature, .seed = 2, .ignore_eos = true, .lookup = false};
      for (Session* each : {&session, &stepping}) each->Append(RandomTokens(model, 150, 3));
      const Generation got = session.Generate(sampling);
      EXPECT_EQ(got.tokens, stepping.Generate(sampling).tokens);
      EXPECT_EQ(Logits(session), Logits(stepping));
      EXPECT_GT(got.drafts.drafted, 0);
      EXPECT_GE(got.drafts.accepted, drafting == path ? 35 : 0);
    }
  }
}

TEST(DraftModel, ReadsOnlyWhatItLacksOfAWindowAndOnlyForItsOwnForks) {
  const Model model(kBabblerPath, {.threads = 1, .draft_model = kBabblerPath});
  DraftModel& drafting = *model.engine().draft_model();
  const Sequence first = Prefilled(model, {}, RandomTokens(model, 300));
  const Sequence stranger = Prefilled(model, {}, RandomTokens(model, 300));
  DraftModel::Window window = drafting.Resume(first.cache);
  std::vector<Token> text = first.cache.tokens();
  EXPECT_EQ(drafting.Align(window, text), text);
  window.cache.Append(text);
  drafting.Keep(first.cache, window);
  EXPECT_EQ(drafting.Resume(stranger.cache).cache.tokens_seen(), 0);
  window = drafting.Resume(Sequence(first).cache);
  ++text[290];
  EXPECT_THAT(drafting.Align(window, text), testing::ElementsAreArray(std::span(text).last(10)));
  text = RandomTokens(model, 30'000);
  const std::vector<Token> shown = drafting.Align(window, text);
  ASSERT_EQ(shown.size(), 16 + 1024);
  EXPECT_TRUE(std::ranges::equal(std::span(shown).first(16), std::span(text).first(16)));
  EXPECT_TRUE(std::ranges::equal(std::span(shown).last(1024), std::span(text).last(1024)));
}

TEST(DraftModel, ThatCannotServeIsRefusedByName) {
  const auto load = [](const ModelOptions& options) { return [options] { Model(kBabblerPath, options); }; };
  EXPECT_THAT(load({.draft_model = "tests/parity/model.gguf"}), FailsWith("model.gguf\" has other tokens"));
  EXPECT_THAT(load({.draft_model = "build/models/demo.gguf"}), FailsWith("demo.gguf\" has other tokens"));
  EXPECT_THAT(load({.draft_model = "README.md"}), FailsWith("is not a GGUF draft model"));
  EXPECT_THAT(load({.mtp = true}), FailsWith("has no MTP head"));
}

TEST(MtpHead, DraftsFromTheHiddenStateOfTheTokenBefore) {
  const Model model(FamilyPath("counter"), {.threads = 1, .mtp = true});
  PassCosts costs(model.info(), {});
  for (size_t pass = 0; pass < 50; ++pass) costs.Note({}, 1, 0);
  costs.Fix();
  model.engine().SetCosts(costs);
  Session session(model);
  session.Append(std::array{9, 19});
  std::vector<Token> expected(80);
  std::iota(expected.begin(), expected.end(), 20);
  const Generation counted = session.Generate({.max_tokens = 80, .temperature = 0, .lookup = false});
  EXPECT_EQ(counted.tokens, expected);
  EXPECT_GT(counted.drafts.accepted, 40);
  EXPECT_EQ(counted.drafts.rejected, 0);

  // Sampling leaves the count now and then, and the head must take it up again.
  const Sampling sampling{
      .max_tokens = 100, .temperature = 2.5F, .top_p = 1, .min_p = 0, .seed = 1, .ignore_eos = true, .lookup = false};
  Session stepping(Model(FamilyPath("counter"), {.threads = 1}), {.method = "none"});
  stepping.Append(std::array{9, 19});
  stepping.Force(expected);
  const Generation sampled = session.Generate(sampling);
  EXPECT_EQ(sampled.tokens, stepping.Generate(sampling).tokens);
  EXPECT_GT(sampled.drafts.accepted, 0);
  EXPECT_GT(sampled.drafts.rejected, 0);
}

}  // namespace
}  // namespace kvsift
