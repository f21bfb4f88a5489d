// That what a schema's grammar allows is valid is tested through the server, with an independent validator.
#include "runtime/grammar/schema.h"

#include <llama.h>

#include <random>

#include "base/strings.h"
#include "runtime/engine.h"
#include "support/errors.h"
#include "support/models.h"

namespace kvsift {
namespace {

/// Asks llama.cpp's grammar sampler.
bool Allows(const std::string& schema, const std::string& text) {
  const llama_vocab& vocabulary = Babbler().engine().vocabulary().get();
  const std::unique_ptr<llama_sampler, decltype(&llama_sampler_free)> sampler(
      llama_sampler_init_grammar(&vocabulary, GrammarOfSchema(schema).c_str(), "root"), llama_sampler_free);
  std::vector<Token> tokens = Babbler().Tokenize(text);
  tokens.push_back(llama_vocab_eos(&vocabulary));
  return std::ranges::all_of(tokens, [&](Token token) {
    llama_token_data candidate{token, 0, 0};
    llama_token_data_array candidates{&candidate, 1, -1, false};
    llama_sampler_apply(sampler.get(), &candidates);
    if (candidate.logit == 0) llama_sampler_accept(sampler.get(), token);
    return candidate.logit == 0;
  });
}

TEST(SchemaGrammar, ARangeHasItsNumbersAndNoOthers) {
  std::mt19937 random(1);
  const auto draw = [&] { return (static_cast<int>(random() % 40001) - 20000) >> random() % 14; };
  for (size_t run = 0; run < 100; ++run) {
    const int low = draw();
    const int high = low + std::abs(draw());
    const std::string bounds = Cat(R"(", "minimum": )", low, R"(, "maximum": )", high, '}');
    for (const int number : {low - 1, low, high, high + 1, draw(), draw()}) {
      EXPECT_EQ(Allows(R"({"type": "integer)" + bounds, Cat(number)), low <= number && number <= high)
          << bounds << number;
      EXPECT_EQ(Allows(R"({"type": "number)" + bounds, Cat(number + 0.5)), low <= number && number < high)
          << bounds << number;
    }
  }
}

TEST(SchemaGrammar, OptionalPartsMayBeLeftOut) {
  const std::string schema = R"({"properties": {"a": {"type": "null"}, "b": {"$ref": "#"}, "c": {"enum": [1, "x\n"]}},
                                 "required": ["c"]})";
  // llama.cpp puts the required members first.
  for (const char* text : {R"({"c":1})", R"({ "c": "x\n", "a": null })", R"({"c":1,"b":{"c":1}})"}) {
    EXPECT_TRUE(Allows(schema, text)) << text;
  }
  for (const char* text : {"{}", R"({"a":null})", R"({,"c":1})", R"({"c":2})", R"({"c":1,})", R"({"c":1)"}) {
    EXPECT_FALSE(Allows(schema, text)) << text;
  }
}

TEST(SchemaGrammar, WhatCannotBeEnforcedIsNamed) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {R"({"type": "string", "pattern": "a+"})", "a pattern without ^ and $"},
      {R"({"type": "array", "uniqueItems": true})", "\"uniqueItems\""},
      {R"({"type": "string", "format": "email"})", "\"email\""},
      {R"({"$ref": "other.json"})", "other.json"},
      {R"({"$ref": "#/$defs/gone"})", "cannot resolve $ref #/$defs/gone"},
      {R"({"type": "integer", "minimum": 3, "maximum": 2})", "allows no value"},
      {R"({"type": "array", "maxItems": 5000})", "from 0 to 1999"},
      {R"({"type": "text"})", "unrecognized type text"},
      {"{", "not valid"},
      {std::string(100, '[') + std::string(100, ']'), "nested too deeply"}};
  for (const auto& fault : faults) EXPECT_THAT([&] { GrammarOfSchema(fault.first); }, FailsWith(fault.second));
}

}  // namespace
}  // namespace kvsift
