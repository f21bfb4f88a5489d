// Drafts that are taken from the text change the time of a reply, and nothing else.
#include "session/drafting/lookup.h"

#include <gmock/gmock.h>

#include <random>

#include "support/costs.h"
#include "support/families.h"
#include "support/models.h"

namespace kvsift {
namespace {

std::vector<Token> TextOfFewTokens(size_t size, size_t kinds, std::mt19937& random) {
  std::vector<Token> text(size);
  std::ranges::generate(text, [&] { return static_cast<Token>(40 + random() % kinds); });
  return text;
}

TEST(Lookup, FindsTheLastOfTheLongestMatchesAsAPlainSearchDoes) {
  std::mt19937 random(1);
  for (size_t trial = 0; trial < 2000; ++trial) {
    const size_t kinds = 1 + random() % 4;
    const std::vector<Token> text = TextOfFewTokens(random() % 80, kinds, random);
    const std::vector<Token> newest = TextOfFewTokens(random() % 30, kinds, random);
    std::vector<Token> all = text;
    all.insert(all.end(), newest.begin(), newest.end());
    size_t longest = 0;
    size_t sequel = 0;
    for (size_t length = 1; length <= Lookup::kLongestMatch; ++length) {
      for (size_t start = 0; start + length < text.size(); ++start) {
        if (!std::ranges::equal(std::span(text).subspan(start, length), std::span(all).last(length))) continue;
        longest = length;
        sequel = text.size() - start - length;
      }
    }
    const Lookup::Match match = Lookup::Find(text, newest);
    ASSERT_EQ(match.length, longest) << "trial " << trial;
    ASSERT_TRUE(std::ranges::equal(match.sequel, std::span(text).last(sequel))) << "trial " << trial;
  }
}

TEST(Lookup, LearnsEachLengthsChanceFromItsVerdicts) {
  Lookup lookup;
  for (size_t verdict = 0; verdict < 400; ++verdict) {
    lookup.NoteVerdict(4, verdict % 4 != 0);
    lookup.NoteVerdict(30, false);
  }
  EXPECT_NEAR(lookup.Chance(4), 0.75, 0.02);
  EXPECT_NEAR(lookup.Chance(30), 0, 0.01);
  EXPECT_EQ(lookup.Chance(10), Lookup().Chance(10));
  EXPECT_EQ(lookup.Chance(1), 0);
  const Lookup bounded(6, 3);
  EXPECT_EQ(bounded.Chance(5), 0);
  EXPECT_EQ(bounded.Chance(7, 2), 0);
  EXPECT_GT(bounded.Chance(8, 2), 0);
  EXPECT_EQ(bounded.Chance(9, 3), 0);
}

class LookupFamily : public testing::TestWithParam<std::string> {};
KVSIFT_FOR_EACH_FAMILY(LookupFamily);

/// A text and replies of two kinds of token are full of matches, which then go either way.
TEST_P(LookupFamily, GivesTheTokensAndTheCacheOfSingleSteps) {
  const Model model(FamilyPath(GetParam()), {.threads = 1, .micro_batch = 128});
  FixCosts(model);
  std::mt19937 random(2);
  const std::vector<Token> text = TextOfFewTokens(300, 2, random);
  Session stepping(model, InF32({.method = "none"}));
  Session quoting(model, InF32({.method = "none"}));
  Session spilled(model, InF32({.method = "exact", .budget = 120}));
  for (Session* session : {&stepping, &quoting, &spilled}) session->Read(text);
  Drafts drafts;
  for (const float temperature : {5.0F, 0.0F}) {
    Sampling sampling{.max_tokens = 40, .temperature = temperature, .seed = 3, .logit_bias = {{40, 99}, {41, 99}}};
    const Generation got = quoting.Generate(sampling);
    EXPECT_EQ(spilled.Generate(sampling).tokens, got.tokens);
    sampling.lookup = false;
    const Generation expected = stepping.Generate(sampling);
    EXPECT_EQ(got.tokens, expected.tokens);
    EXPECT_EQ(expected.drafts.drafted, 0);
    drafts = drafts + got.drafts;
  }
  EXPECT_EQ(Logits(quoting), Logits(stepping));
  EXPECT_EQ(quoting.kept(), stepping.kept());
  // A hybrid keeps a copy of its state to go back to, and so of the page of each window that it writes.
  const BoundedShape& bounded = model.engine().facts().bounded;
  const size_t pages = CacheShape{bounded.sliding, CacheType::kF32, CacheType::kF32}.page_row_bytes();
  EXPECT_LE(quoting.stats().peak_bytes,
            stepping.stats().peak_bytes + (bounded.recurrent_bytes > 0 ? bounded.recurrent_bytes + pages : 0));
  EXPECT_GT(drafts.accepted, 0);
  EXPECT_GT(drafts.rejected, 0);
}

TEST(Lookup, FollowsAGrammarWithinAByteLimit) {
  const auto reply = [](const Compression& compression, bool lookup) {
    Session session(Babbler(), InF32(compression));
    std::mt19937 random(4);
    std::string text;
    while (text.size() < 1400) text += random() % 8 == 0 ? " b" : " a";
    session.ReadText(text);
    const Generation got =
        session.Generate({.max_tokens = 60, .seed = 1, .grammar = R"(root ::= (" a"{5} " b"){20})", .lookup = lookup});
    EXPECT_LE(session.stats().peak_bytes, compression.kv_memory.value_or(SIZE_MAX));
    return got;
  };
  const Generation expected = reply({.method = "none"}, false);
  EXPECT_EQ(reply({.method = "none"}, true).tokens, expected.tokens);
  EXPECT_EQ(reply({.kv_memory = 500'000}, true).tokens, expected.tokens);
}

TEST(Lookup, LeavesMethodsThatEvictToTheirOwnSteps) {
  const Model model(FamilyPath("llama3"), {.threads = 1});
  std::mt19937 random(3);
  for (const char* method : {"knorm", "recall"}) {
    Session session(model, {.method = method, .budget = 120});
    session.Read(TextOfFewTokens(300, 1, random));
    EXPECT_EQ(session.Generate({.max_tokens = 20, .logit_bias = {{40, 99}}}).drafts.drafted, 0) << method;
  }
}

TEST(Lookup, ARealModelsQuotationIsMostlyLookedUp) {
  const std::string start = "The ferry leaves the northern pier at dawn";
  const std::string rest = ", calls at three of the outer islands, and returns with the post before the lamps are lit.";
  FixCosts(DemoModel());
  Session session(DemoModel(), {.method = "none"});
  session.Read(DemoModel().Tokenize("Notice: " + start + rest + "\nThe notice again: " + start));
  const size_t tokens = DemoModel().Tokenize(rest).size();
  const Generation got = session.Generate({.max_tokens = tokens, .temperature = 0});
  EXPECT_EQ(got.text, rest);
  EXPECT_GT(got.drafts.accepted, 2 * tokens / 3);
}

}  // namespace
}  // namespace kvsift
