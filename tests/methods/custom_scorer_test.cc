#include "kvsift/scorer.h"
#include "support/errors.h"
#include "support/models.h"

namespace kvsift {
namespace {

TEST(CustomScorer, KeepsItsHighestScoresAndASessionKeepsTheScorerThatItBeganWith) {
  const auto by_index = [](float sign) {
    return [sign](const HeadData& head) {
      std::vector<float> scores(head.tokens.begin(), head.tokens.end());
      for (float& score : scores) score *= sign * static_cast<float>(head.parameters.at("scale"));
      return scores;
    };
  };
  const Compression compression{.method = "by_index(scale=2)", .budget = 3};
  RegisterScorer({.name = "ByIndex", .score = by_index(1), .parameters = {{"scale", -1}}, .sinks = 1});
  Session newest(TinyModel(), compression);
  RegisterScorer({.name = "ByIndex", .score = by_index(-1), .parameters = {{"scale", -1}}});
  Session oldest(TinyModel(), compression);
  for (Session* session : {&newest, &oldest}) session->Read(Tokens(10));
  EXPECT_THAT(Heads(newest), testing::Each(testing::ElementsAre(0, 8, 9)));
  EXPECT_THAT(Heads(oldest), testing::Each(testing::ElementsAre(0, 1, 2)));
}

TEST(CustomScorer, TooFewScoresEvictNothing) {
  RegisterScorer({.name = "mute", .score = [](const HeadData& /*head*/) { return std::vector<float>(); }});
  Session session(TinyModel(), {.method = "mute", .budget = 3});
  EXPECT_THAT([&] { session.Read(Tokens(10)); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("gave 0 scores for 10 entries")));
  EXPECT_EQ(session.stats().entries_mean, 10);
  EXPECT_THAT([] { RegisterScorer({.name = "empty"}); }, FailsWith("has no function"));
}

}  // namespace
}  // namespace kvsift
