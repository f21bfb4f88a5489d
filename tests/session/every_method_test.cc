// What must hold for every registered method, so a new one is tested without being named here.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "kvsift/methods.h"
#include "support/models.h"

namespace kvsift {
namespace {

/// Each method with its defaults, and each wrapper around two scorers.
std::vector<std::string> Expressions() {
  std::vector<std::string> expressions;
  for (const MethodInfo& method : ListMethods()) {
    if (method.name == "none") continue;
    if (!method.parameters.empty() && method.parameters[0].name == "press") {
      expressions.push_back(method.name + "(snapkv)");
      expressions.push_back(method.name + "(knorm)");
    } else {
      expressions.push_back(method.name);
    }
  }
  return expressions;
}

class EveryMethod : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Registry, EveryMethod, testing::ValuesIn(Expressions()));

size_t Between(size_t low, size_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

void AssertSound(const Session& session, size_t pinned) {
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

TEST_P(EveryMethod, ABudgetHoldsWhileReadingAndDecoding) {
  EXPECT_TRUE(rc::check([&] {
    const size_t budget = Between(90, 200);
    const size_t pinned = Between(0, 20);
    Session session(TinyModel(), {.method = GetParam(), .budget = budget, .chunk = Between(0, 3) * Between(8, 70)});
    session.Read(Tokens(Between(20, 400), Between(0, 1000)), pinned);
    RC_ASSERT(session.stats().entries_mean <= static_cast<double>(budget));
    session.Force(Tokens(Between(1, 20)));
    const CacheStats stats = session.stats();
    RC_ASSERT(stats.entries_mean <= static_cast<double>(std::min(budget, stats.tokens_seen)));
    AssertSound(session, pinned);
    for (const auto& head : Heads(session)) RC_ASSERT(head.back() + 1 == stats.tokens_seen);
  }));
}

TEST_P(EveryMethod, ARatioFreesMemory) {
  Session session(TinyModel(), {.method = GetParam(), .ratio = 0.75});
  session.Read(Tokens(3000), 7);
  const CacheStats stats = session.stats();
  // knorm spares two of the three layers.
  EXPECT_NEAR(stats.ratio, GetParam().find("knorm") == std::string::npos ? 0.75 : 0.25, 0.001);
  // Tags add 8 bytes to this model's 128 per entry, and a head wastes less than a page.
  EXPECT_LE(stats.bytes, (stats.entries_mean + 32) * 6 * 136);
  EXPECT_NO_THROW(AssertSound(session, 7));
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
