#include "runtime/grammar/matcher.h"

#include <rapidcheck/gtest.h>

#include <cmath>
#include <random>

#include "base/strings.h"
#include "llama-cpp.h"
#include "runtime/engine.h"
#include "runtime/grammar/schema.h"
#include "support/errors.h"
#include "support/models.h"

namespace kvsift {
namespace {

const Vocabulary& Words() { return Babbler().engine().vocabulary(); }

Matcher MatcherOf(const std::string& grammar, std::shared_ptr<const Triggers> triggers = nullptr) {
  return {Words(), ParseGbnf(Words(), grammar, 1 << 22), std::move(triggers)};
}

std::vector<Token> Allowed(const std::function<void(llama_token_data_array&)>& apply) {
  std::vector<llama_token_data> all(Words().size());
  for (Token token = 0; llama_token_data& candidate : all) candidate.id = token++;
  llama_token_data_array candidates{all.data(), all.size(), -1, false};
  apply(candidates);
  std::vector<Token> allowed;
  for (const llama_token_data& candidate : all) {
    if (std::isfinite(candidate.logit)) allowed.push_back(candidate.id);
  }
  return allowed;
}

std::vector<Token> Allowed(Matcher& matcher) { return Allowed(std::bind_front(&Matcher::Apply, &matcher)); }

std::vector<Token> Allowed(llama_sampler& stock) {
  return Allowed([&](llama_token_data_array& candidates) { llama_sampler_apply(&stock, &candidates); });
}

/// Takes random steps, and at each expects the tokens that llama.cpp allows.
void WalkBeside(llama_sampler& stock, Matcher& ours, std::mt19937& random, const std::string& grammar) {
  for (size_t step = 0; step < 12; ++step) {
    const std::vector<Token> allowed = Allowed(stock);
    ASSERT_EQ(Allowed(ours), allowed) << grammar << "\nat step " << step;
    if (allowed.empty()) return;
    const Token token = allowed[random() % allowed.size()];
    ASSERT_TRUE(ours.Accept(token));
    if (Words().EndsGeneration(token)) return;
    llama_sampler_accept(&stock, token);
  }
}

std::string RandomSequence(std::mt19937& random, size_t depth) {
  const std::vector<std::string> symbols = {R"("a")", R"("the")", R"("é€")", "[a-e ]", "[^a-y]", R"("")",     "[α-ω]",
                                            "x",      "y",        "root",    ".",      "<[70]>", "!<[9-400]>"};
  const std::vector<std::string> repeats = {"", "", "", "?", "*", "+", "{2}", "{1,3}", "{2,}"};
  std::string text;
  for (size_t count = 1 + random() % 3; count > 0; --count) {
    const bool is_group = depth > 0 && random() % 4 == 0;
    text += is_group ? '(' + RandomSequence(random, depth - 1) : symbols[random() % symbols.size()];
    if (is_group) text += " | " + RandomSequence(random, depth - 1) + ')';
    text += repeats[random() % repeats.size()] + ' ';
  }
  return text;
}

RC_GTEST_PROP(Matcher, AllowsWhatLlamaCppDoes, (uint32_t seed)) {
  std::mt19937 random(seed);
  // Each rule starts with a letter of its own, so that llama.cpp's own matcher comes to an end.
  std::string grammar = "root ::= \"r\" " + RandomSequence(random, 1);
  grammar += "\nx ::= | \"x\" " + RandomSequence(random, 0) + "\ny ::= \"y\" z{1,34} | \"1\" # {9}\nz ::= [b-d]";
  const llama_sampler_ptr stock(llama_sampler_init_grammar(&Words().get(), grammar.c_str(), "root"));
  if (!stock) {
    RC_ASSERT_THROWS_AS(MatcherOf(grammar), InputError);
    return;
  }
  Matcher ours = MatcherOf(grammar);
  WalkBeside(*stock, ours, random, grammar);
}

TEST(Matcher, WaitsForItsTriggerAsLlamaCppDoes) {
  const std::string grammar = R"(root ::= "he" " "? [0-9]+ ".")";
  const char* pattern = "t(he)";
  for (const char* before : {"A the", "Not yet", "the"}) {
    const llama_sampler_ptr stock(
        llama_sampler_init_grammar_lazy_patterns(&Words().get(), grammar.c_str(), "root", &pattern, 1, nullptr, 0));
    Matcher ours = MatcherOf(grammar, std::make_shared<Triggers>(Triggers{{}, {{pattern, std::regex(pattern)}}}));
    for (const Token token : Words().Plain(before)) {
      llama_sampler_accept(stock.get(), token);
      ASSERT_TRUE(ours.Accept(token));
    }
    EXPECT_EQ(Allowed(ours), Allowed(*stock)) << before;
  }
}

bool Matches(const std::string& grammar, const std::string& text) {
  Matcher matcher = MatcherOf(grammar);
  std::vector<Token> tokens = Words().Plain(text);
  tokens.push_back(llama_vocab_eos(&Words().get()));
  return std::ranges::all_of(tokens, [&](Token token) { return matcher.Accept(token); });
}

TEST(Matcher, SharedRepetitionsKeepTheirCounts) {
  const std::string grammar = "root ::= a{3,50} \",\" a{0,90}\na ::= [a]";
  for (const auto& [first, second] : {std::pair{2, 0}, {3, 0}, {50, 90}, {51, 0}, {3, 91}})
    EXPECT_EQ(Matches(grammar, Cat(std::string(first, 'a'), ',', std::string(second, 'a'))),
              first >= 3 && first <= 50 && second <= 90);
}

TEST(Matcher, KeepsItsPlaceWhenItForgetsWhatItHasLearnt) {
  constexpr size_t kDepth = 30'000;
  const std::string grammar = R"~(root ::= "(" root ")" | "a")~";
  EXPECT_TRUE(Matches(grammar, std::string(kDepth, '(') + 'a' + std::string(kDepth, ')')));
  EXPECT_FALSE(Matches(grammar, std::string(kDepth, '(') + 'a' + std::string(kDepth - 1, ')')));
}

TEST(Matcher, WhatWouldTakeForEverIsServedOrRefused) {
  std::string forks = "root ::= d0\nd40 ::= \"a\"";
  for (int level = 0; level < 40; ++level) forks += Cat("\nd", level, " ::= d", level + 1, " | d", level + 1);
  EXPECT_TRUE(Matches(forks, "a"));
  EXPECT_THAT([] { Matches(R"(root ::= "a" root "b" | "a" root "c" | "")", std::string(60, 'a')); },
              FailsWith("too many ways"));
  EXPECT_THAT([] { MatcherOf(Cat("root ::= \"", std::string(100'000, 'a'), "\"{1999}")); }, FailsWith("repetitions"));
  for (const char* grammar : {R"(root ::= "a"{3,2})", R"(root ::= root "a")"})
    EXPECT_THAT([&] { MatcherOf(grammar); }, FailsWith("not valid"));
}

TEST(SchemaMeter, RefusesWhatTheConverterWouldNotFinish) {
  const auto nested = [](const std::string& before, const std::string& after) {
    std::string schema = "{}";
    for (int level = 0; level < 28; ++level) schema = Cat(before, schema, after);
    return schema;
  };
  std::string forks = R"({"$ref": "#/$defs/d0", "$defs": {"d40": {"type": "null"})";
  std::string optional = R"({"properties": {"a": {})";
  for (int i = 0; i < 40; ++i)
    forks +=
        Cat(R"(, "d)", i, R"(": {"anyOf": [{"$ref": "#/$defs/d)", i + 1, R"("}, {"$ref": "#/$defs/d)", i + 1, "\"}]}");
  for (int i = 0; i < 5000; ++i) optional += Cat(", \"p", i, "\": {}");
  for (const std::string& schema :
       {forks + "}}", optional + "}}", nested(R"({"prefixItems": [{}], "minItems": 900, "items": )", "}"),
        nested(R"({"type": ["number", "array"], "minimum": 0, "items": )", "}")})
    EXPECT_THAT([&] { GrammarOfSchema(schema, true); }, FailsWith("too complex")) << schema.substr(0, 80);
}

}  // namespace
}  // namespace kvsift
