// What must hold for every registered method, so a new one is tested without being named here.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "base/strings.h"
#include "kvsift/methods.h"
#include "support/models.h"

namespace kvsift {
namespace {

/// The side file in tests/data holds random numbers for the tiny model, in format 1. Windows are shrunk to suit short
/// sequences.
std::vector<std::string> Expressions() {
  const std::string file = "file='" KVSIFT_SOURCE_DIR "/tests/data/tiny-v1.cal.json'";
  std::vector<std::string> expressions = {"simlayerkv(n_recent=20, probe=decode)",
                                          "finch(chunk_length=30, heads=layer)",
                                          "keyrerotation(adakv(h2o))",
                                          "keyrerotation(qfilter(" + file + "))",
                                          "adakv(elastic)",
                                          "keyrerotation(simlayerkv(n_recent=20))"};
  for (const MethodInfo& method : ListMethods()) {
    std::vector<std::string> arguments;
    for (const ParameterInfo& parameter : method.parameters) {
      if (parameter.accepts == "a method") arguments.emplace_back("snapkv");
      if (parameter.name == "file") arguments.push_back(file);
      if (parameter.name == "skip_layers") arguments.emplace_back("skip_layers=[]");
      if (parameter.name == "n_recent" || parameter.name == "recent_size" || parameter.name == "sink_size") {
        arguments.push_back(parameter.name + "=20");
      }
    }
    if (method.name != "none") expressions.push_back(Cat(method.name, '(', Join(arguments, ", "), ')'));
  }
  return expressions;
}

class EveryMethod : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Registry, EveryMethod, testing::ValuesIn(Expressions()), [](const auto& expression) {
  return Cat(expression.param.substr(0, expression.param.find('(')), '_', expression.index);
});

size_t Between(size_t low, size_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

void AssertSound(const Session& session, size_t pinned, std::optional<size_t> budget) {
  RC_ASSERT(session.stats().entries_mean <= static_cast<double>(budget.value_or(session.stats().tokens_seen)));
  std::vector<uint32_t> prefix(pinned);
  std::iota(prefix.begin(), prefix.end(), 0);
  for (const std::vector<uint32_t>& head : Heads(session)) {
    RC_ASSERT(!head.empty());
    RC_ASSERT(std::ranges::adjacent_find(head, std::greater_equal()) == head.end());
    RC_ASSERT(head.back() < session.stats().tokens_seen);
    RC_ASSERT(std::ranges::includes(head, prefix));
  }
  RC_ASSERT(std::ranges::all_of(session.logits(), [](float logit) { return std::isfinite(logit); }));
}

TEST_P(EveryMethod, IsSoundAndRepeatableAtAnyLengthSizeAndChunk) {
  EXPECT_TRUE(rc::check([&] {
    Compression compression{.method = GetParam(), .chunk = Between(0, 2) * Between(1, 100), .min_tokens = 0};
    if (Between(0, 1) == 0) {
      compression.ratio = static_cast<double>(Between(0, 999)) / 1000;
    } else {
      compression.budget = Between(90, 200);
    }
    const std::vector<Token> context =
        Tokens(Between(0, 1) == 0 ? Between(0, 300) : Between(0, 8) * Between(0, 8), Between(0, 1000));
    const std::vector<Token> question = Tokens(Between(1, 9), 2);
    const std::vector<Token> continuation = Tokens(Between(1, 12), 3);
    const size_t pinned = Between(0, std::min<size_t>(context.size(), 20));
    const auto run = [&] {
      Session session(TinyModel(), compression);
      session.ReadWithQuestion(context, question, pinned);
      AssertSound(session, pinned, compression.budget);
      session.Force(continuation);
      AssertSound(session, pinned, compression.budget);
      return session;
    };
    const Session session = run();
    RC_ASSERT(session.stats().tokens_seen == context.size() + question.size() + continuation.size());
    for (const auto& head : Heads(session)) RC_ASSERT(head.back() + 1 == session.stats().tokens_seen);
    const Session again = run();
    RC_ASSERT(again.kept() == session.kept());
    RC_ASSERT(Logits(again) == Logits(session));
  }));
}

TEST_P(EveryMethod, ARatioFreesMemory) {
  Session session(TinyModel(), {.method = GetParam(), .ratio = 0.6});
  session.Read(Tokens(2999), 7);
  session.Force(Tokens(1));
  const CacheStats stats = session.stats();
  // Whole heads and layers go in steps; other methods meet the ratio.
  EXPECT_GE(stats.ratio, 0.599);
  EXPECT_LE(stats.ratio, stats.streaming_heads > 0 ? 0.67 : 0.601);
  // This model's small heads make tags, notes and recorded queries weigh more than they do in a real one.
  EXPECT_LE(stats.bytes, 1.25 * (1 - stats.ratio) * static_cast<double>(stats.full_bytes));
}

TEST_P(EveryMethod, AByteLimitHolds) {
  // The page pool throws if the limit is passed.
  Session session(TinyModel(), {.method = GetParam(), .kv_memory = 400'000});
  session.Read(Tokens(1500), 7);
  session.Force(Tokens(100));
  EXPECT_LE(session.stats().peak_bytes, 400'000);
}

TEST_P(EveryMethod, KeepingEverythingChangesNothing) {
  Session plain(TinyModel());
  plain.Read(Tokens(300));
  for (Compression compression : {Compression{.ratio = 0}, Compression{.budget = 300}}) {
    compression.method = GetParam();
    Session session(TinyModel(), compression);
    session.Read(Tokens(300));
    EXPECT_EQ(session.kept(), plain.kept());
    EXPECT_THAT(Logits(session), testing::Pointwise(testing::FloatNear(1e-3), Logits(plain)));
  }
}

}  // namespace
}  // namespace kvsift
