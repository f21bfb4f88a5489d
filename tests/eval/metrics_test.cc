#include "eval/tasks/metrics.h"

#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "base/json.h"
#include "eval/quality/intervals.h"

namespace kvsift {
namespace {

// Each line is a metric, an answer, a reference, the classes, and what kvpress's copy of LongBench's code scores.
TEST(Metrics, AgreeWithLongBench) {
  std::ifstream file("tests/data/longbench-scores.jsonl");
  size_t count = 0;
  for (std::string line; std::getline(file, line); ++count) {
    const Json item = Json::parse(line);
    const Metric metric = FindMetric(item[0].get<std::string>()).value_or(Metric::kAgreement);
    EXPECT_NEAR(ScoreAnswer(metric, item[1].get<std::string>(), std::vector<std::string>{item[2]},
                            item[3].get<std::vector<std::string>>()),
                item[4].get<double>(), 1e-5)
        << line;
  }
  EXPECT_EQ(count, 86);
}

TEST(Metrics, ReferencesAreFoundInAnyCase) {
  const std::vector<std::string> references = {"ÉCOLE", "12", " cat ", "dog"};
  EXPECT_EQ(ScoreAnswer(Metric::kAllFound, "the école has 1\n2 Cats", references), 0.75);
  EXPECT_EQ(ScoreAnswer(Metric::kAnyFound, "a dog", references), 1);
  EXPECT_EQ(ScoreAnswer(Metric::kAnyFound, "", references), 0);
}

TEST(Metrics, AChoiceIsTheFirstOptionsNamed) {
  const auto score = [](const char* answer, const char* reference) {
    return ScoreAnswer(Metric::kChoice, answer, std::vector<std::string>{reference});
  };
  EXPECT_EQ(score("The answer is B, because C is wrong.", "(B) A man left."), 1);
  EXPECT_EQ(score("C. A big dog", "C"), 1);
  EXPECT_EQ(score("C, D and A", "ACD"), 1);
  EXPECT_EQ(score("A", "AC"), 0);
  EXPECT_EQ(score("Because", "B"), 0);
  EXPECT_EQ(score("", ""), 0);
}

TEST(Metrics, ASumIsScoredByItsLastNumber) {
  const std::vector<std::string> reference = {"70000"};
  EXPECT_EQ(ScoreAnswer(Metric::kLastNumber, "80 + 50 is 130. The answer is $70,000.00. Done.", reference), 1);
  EXPECT_EQ(ScoreAnswer(Metric::kLastNumber, "70000 less 1 is 69999.", reference), 0);
  EXPECT_EQ(ScoreAnswer(Metric::kLastNumber, "None.", reference), 0);
}

TEST(Metrics, ALetterWithAnAccentIsTheSameInBothItsForms) {
  const std::vector<std::string> decomposed = {"Zoe\u0308"};
  const std::vector<std::string> composed = {"Zo\u00EB"};
  for (const Metric metric : {Metric::kAllFound, Metric::kF1, Metric::kCharacterF1, Metric::kEditSimilarity}) {
    EXPECT_EQ(ScoreAnswer(metric, composed[0], decomposed), 1);
    EXPECT_EQ(ScoreAnswer(metric, decomposed[0], composed), 1);
  }
}

TEST(Metrics, ChineseGoesByCharacters) {
  const std::vector<std::string> references = {"北京大学。"};
  EXPECT_DOUBLE_EQ(ScoreAnswer(Metric::kCharacterF1, "大学，北京市", references), 8.0 / 9);
  EXPECT_DOUBLE_EQ(ScoreAnswer(Metric::kCharacterRougeL, "大学，北京市", references), 4.0 / 9);
}

TEST(Intervals, MatchTheTextbook) {
  Groups trials(100, {0});
  std::fill_n(trials.begin(), 90, std::vector{1.0});
  EXPECT_THAT(ShareInterval(trials),
              testing::FieldsAre(testing::DoubleNear(0.8256, 1e-3), testing::DoubleNear(0.9448, 1e-3)));
  EXPECT_THAT(ShareInterval(Groups(10, {1})),
              testing::FieldsAre(testing::DoubleNear(0.7225, 1e-3), testing::DoubleEq(1)));
  // A deviation of 2.160 over 7 values, where Student's quantile is 2.447.
  EXPECT_THAT(
      MeanInterval({{1}, {2}, {3}, {4}, {5}, {6}, {7}}),
      testing::Optional(testing::FieldsAre(testing::DoubleNear(2.002, 3e-3), testing::DoubleNear(5.998, 3e-3))));
  EXPECT_EQ(MeanInterval({{1, 2}}).has_value(), false);
}

TEST(Intervals, CoverTheTruthWhenAContextsQuestionsGoTogether) {
  std::mt19937 random(1);
  size_t covered = 0;
  for (size_t run = 0; run < 1000; ++run) {
    Groups groups(25, std::vector<double>(4));
    for (std::vector<double>& group : groups) {
      const size_t percent = random() % 2 == 0 ? 100 : 40;
      for (double& value : group) value = random() % 100 < percent ? 1 : 0;
    }
    const Interval interval = ShareInterval(groups);
    covered += interval.low <= 0.7 && interval.high >= 0.7 ? 1 : 0;
  }
  EXPECT_NEAR(covered, 950, 25);
}

}  // namespace
}  // namespace kvsift
