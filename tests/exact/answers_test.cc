// An exact answer is that of `none`.
#include <gmock/gmock.h>

#include <random>

#include "kvsift/document.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "support/costs.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/files.h"
#include "support/models.h"
#include "support/pictures.h"
#include "support/resident.h"

namespace kvsift {
namespace {

class ExactFamily : public testing::TestWithParam<std::string> {};
KVSIFT_FOR_EACH_FAMILY(ExactFamily);

TEST_P(ExactFamily, DrawsTheTokensOfTheWholeCache) {
  const Model model(FamilyPath(GetParam()), {.threads = 1, .micro_batch = 128});
  // A slow disk makes the drafts long enough for some to be wrong.
  FixCosts(model, 1e6);
  std::mt19937 random(7);
  Drafts drafts;
  for (const char* method : {"exact", "exact(h2o)", "exact"}) {
    const size_t budget = 40 + random() % 160;
    SCOPED_TRACE(testing::Message() << method << " " << budget);
    std::array sessions = {Session(model, InF32({.method = method, .budget = budget, .chunk = 64})),
                           Session(model, InF32({.method = "none"}))};
    for (const float temperature : {0.0F, 0.9F}) {
      const std::vector<Token> text = RandomTokens(model, 100 + random() % 150, random());
      Sampling sampling{.max_tokens = 40, .temperature = temperature, .seed = random(), .ignore_eos = true};
      for (Session& session : sessions) session.Append(text);
      const Generation got = sessions[0].Generate(sampling);
      sampling.lookup = false;  // The reference takes single steps.
      EXPECT_EQ(got.tokens, sessions[1].Generate(sampling).tokens);
      EXPECT_TRUE(got.exact);
      EXPECT_EQ(Logits(sessions[0]), Logits(sessions[1]));
      drafts = drafts + got.drafts;
    }
    EXPECT_LE(sessions[0].stats().entries_mean, budget);
    EXPECT_EQ(sessions[0].stats().tokens_seen, sessions[1].stats().tokens_seen);
    if (kIsSanitized) break;
  }
  EXPECT_GT(drafts.accepted, 0);
  EXPECT_GT(drafts.drafted, drafts.accepted);
}

TEST_P(ExactFamily, AForkDraftsWithinAByteLimit) {
  const Model model(FamilyPath(GetParam()), {.threads = 1, .micro_batch = 128});
  FixCosts(model, 1e7);
  const Plan plan = MakePlan(model, InF32());
  // Llama 4's chunks of 8,192 tokens need a limit in which all of this text fits.
  const size_t limit = plan.HeldBytes(200, kMaxTokens) + plan.sampler_bytes + 100'000;
  const Sampling sampling{.max_tokens = 30, .seed = 5, .ignore_eos = true, .lookup = false};
  const auto answer = [&](const Compression& compression) {
    Session session(model, InF32(compression));
    session.Read(RandomTokens(model, 1200, 1));
    Session fork = session.Fork();
    fork.Append(RandomTokens(model, 9, 2));
    return fork.Generate(sampling);
  };
  const Generation got = answer({.kv_memory = limit});
  EXPECT_EQ(got.tokens, answer({.method = "none"}).tokens);
  EXPECT_EQ(got.drafts.drafted > 0, GetParam() != "llama4");
}

TEST_P(ExactFamily, RecallAloneStaysNearItAndSaysThatItIsNotExact) {
  const Model model(FamilyPath(GetParam()), {.threads = 1, .micro_batch = 128});
  Session session(model, InF32({.method = "recall(interval=16)", .budget = 256}));
  Session whole(model, InF32({.method = "none"}));
  for (Session* each : {&session, &whole}) each->Read(RandomTokens(model, 300, 1));
  EXPECT_TRUE(session.stats().exact);
  EXPECT_EQ(Logits(session), Logits(whole));
  for (Session* each : {&session, &whole}) each->Force(RandomTokens(model, 64, 2));
  EXPECT_FALSE(session.stats().exact);
  EXPECT_LE(session.stats().entries_mean, 256);
  // The pass that is then due runs all the drafted tokens again, where they can be taken back.
  if (model.info().recurrent_bytes == 0) {
    EXPECT_EQ(Logits(session), Logits(whole));
    return;
  }
  EXPECT_LT(RelativeDistance(session.logits(), whole.logits()), 0.1);
  // A state keeps what the guesses made of it. They missed a third of the entries here, and would miss most there.
  Session narrow(model, InF32({.method = "recall(interval=16)", .budget = 64}));
  narrow.Read(RandomTokens(model, 300, 1));
  narrow.Force(RandomTokens(model, 64, 2));
  EXPECT_LT(2 * RelativeDistance(session.logits(), whole.logits()), RelativeDistance(narrow.logits(), whole.logits()));
}

TEST(Exact, EveryDrafterThatLeavesPositionsAloneGivesTheSameAnswers) {
  FixCosts(Babbler(), 1e7);
  const std::string text = ContentOf("examples/station-handbook.txt").substr(0, 1500);
  const std::vector<std::string> questions = {"Who?", "What is the boat called?", "When?"};
  const Sampling sampling{.max_tokens = 50, .seed = 3, .grammar = "root ::= [a-z ] root", .lookup = false};
  const auto texts = [&](const Compression& compression) {
    Document document(Babbler(), text, InF32(compression));
    std::vector<std::string> all;
    for (const Generation& answer : document.AskAll(questions, sampling)) all.push_back(answer.text);
    EXPECT_TRUE(document.stats().exact);
    EXPECT_EQ(document.timings().drafts.drafted > 0, compression.method != "none") << compression.method;
    EXPECT_LE(document.stats().peak_bytes, compression.kv_memory.value_or(SIZE_MAX));
    return all;
  };
  const std::vector<std::string> expected = texts({.method = "none"});
  const size_t limit = 500'000;
  for (const Compression& compression :
       std::vector<Compression>{{.kv_memory = limit},
                                {.method = "exact", .ratio = 0.9},
                                {.method = "exact(kvzip)", .ratio = 0.75},
                                {.method = "exact(kvzip)", .budget = 150},
                                {.method = "exact(adakv(snapkv(16)))", .kv_memory = limit},
                                {.method = "exact(finch(rerotate_keys=false))", .budget = 100, .chunk = 100},
                                {.method = "exact(decoding(keydiff, 8, 100))"},
                                {.method = "exact(merging(keydiff))"},
                                {.method = "exact(think(0.5))"}})
    EXPECT_EQ(texts(compression), expected) << compression.method;
}

TEST(Exact, MethodsThatMovePositionsAreRefusedByName) {
  const auto check = [](const char* method) { return [method] { Compression{.method = method}.Validate(); }; };
  EXPECT_THAT(check("exact(streamingllm)"), FailsWith("streamingllm moves keys"));
  EXPECT_THAT(check("exact(keyrerotation(knorm))"), FailsWith("keyrerotation(knorm) moves keys"));
  EXPECT_THAT(check("exact(restorekv(file=x))"), FailsWith("adds entries of its own"));
  EXPECT_THAT(check("exact(none)"), FailsWith("a method that chooses entries"));
  EXPECT_THAT(check("exact(exact)"), FailsWith("a method that chooses entries"));
  EXPECT_THAT(check("keyrerotation(exact(knorm))"), FailsWith("exact keeps every entry on disk"));
  EXPECT_THAT(check("composed([recall, knorm])"), FailsWith("recall keeps every entry on disk"));
}

TEST(Exact, EveryCacheTypeGivesItsOwnWholeLogitsOnAnyThreads) {
  for (const CacheType type : kCacheTypes) {
    const auto run = [&](const Model& model, Compression compression) {
      compression.key_type = compression.value_type = type;
      Session session(model, compression);
      session.Read(Tokens(700));
      session.Force(Tokens(5, 2));
      return Logits(session);
    };
    const std::vector<float> got = run(TinyModel(), {.method = "exact", .budget = 100});
    EXPECT_EQ(got, run(TinyModel(), {.method = "none"}));
    EXPECT_EQ(got, run(ThreadedTinyModel(), {.method = "exact", .budget = 100}));
  }
}

TEST(Exact, ImagesAreSpilledWithTheText) {
  for (const auto& [family, projector] :
       {std::pair{"qwen2vl", "qwen2vl"}, {"gemma3", "gemma3"}, {"gemma4", "gemma4"}}) {
    const Model model(FamilyPath(family),
                      {.threads = 1, .micro_batch = 150, .projector = FamilyPath(projector + std::string("-mmproj"))});
    FixCosts(model, 1e7);
    const std::vector images(2, Image(Bitmap(420, 308)));
    const auto answer = [&](const Compression& compression) {
      return Document(model, "A text.", InF32(compression), {}, images)
          .Ask("What?", {.max_tokens = 12, .seed = 1, .ignore_eos = true});
    };
    const Generation got = answer({.method = "exact", .budget = 100});
    EXPECT_EQ(got.tokens, answer({.method = "none"}).tokens) << family;
    EXPECT_GT(got.drafts.drafted, 0);
  }
}

TEST(Exact, GoesBackToAnyToken) {
  for (const char* method : {"exact", "exact(kvzip)", "exact(h2o)"}) {
    Sequence sequence(MakePlan(TinyModel(), InF32({.method = method, .budget = 128})));
    std::vector<Token> tokens;
    for (const size_t kept : {0, 499, 250, 9}) {
      ASSERT_LE(sequence.RewindLimit(), kept);
      sequence.Rewind(kept);
      tokens.resize(kept);
      const std::vector<Token> more = Tokens(kept == 9 ? 20 : 500, kept);
      tokens.insert(tokens.end(), more.begin(), more.end());
      Drive(Prefiller(sequence).Append(more));
      Session whole(TinyModel(), InF32({.method = "none"}));
      whole.Read(tokens);
      EXPECT_EQ(sequence.logits, Logits(whole)) << method << kept;
    }
    // What fits again leaves the disk.
    EXPECT_EQ(sequence.Stats().disk_bytes == 0, sequence.plan->recalls());
  }
}

TEST(Recall, KeepsWhatTheLastTokensAttendTo) {
  Session recall(TinyModel(), InF32({.method = "recall(spread=0, recent=0, sinks=0)", .budget = 160}));
  Sequence whole(MakePlan(TinyModel(), InF32({.method = "snapkv(32)", .ratio = 0, .chunk = 0})));
  recall.Read(Tokens(512));
  Drive(Prefiller(whole).RunBatches(Tokens(512), true));
  for (const HeadId id : whole.cache.heads().head_ids()) {
    std::vector<float> weights(512);
    HeadView(whole.cache.heads(), id).RecentAttention({.tokens = 32, .takes_maximum = true}, weights);
    Slots best = SlotsIn({0, 480});
    std::ranges::sort(best, std::greater(), [&](size_t slot) { return weights[slot]; });
    EXPECT_THAT(Heads(recall)[id.index], testing::IsSupersetOf(std::span(best).first(12)));
  }
}

}  // namespace
}  // namespace kvsift
