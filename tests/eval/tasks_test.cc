#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <set>
#include <sstream>

#include "base/strings.h"
#include "eval/quality/prompt.h"
#include "eval/tasks/catalogue.h"
#include "eval/tasks/dataset.h"
#include "eval/tasks/haystack.h"
#include "kvsift/text.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kSquad = R"({"data": [{"paragraphs": [
  {"context": "The well is 40 feet deep.", "qas": [{"question": "How deep?", "answers": [{"text": "40 feet"}]}, {"question": "Why?", "answers": []}]},
  {"context": "The barn is red.", "qas": []}]}]})";
constexpr std::string_view kHotpot =
    R"([{"question": "Who built it?", "answer": "Ida", "context": [["Mill", ["Ida built it.", " It stands."]], ["Pond", ["It is still."]]]}])";

std::vector<SampleSource> Sources(TaskOptions options) {
  const TemporaryFile squad("squad.json", std::string(kSquad));
  const TemporaryFile hotpot("hotpot.json", std::string(kHotpot));
  options.haystack = ReadTextFile("examples/station-handbook.txt");
  options.squad = squad.path;
  options.hotpotqa = hotpot.path;
  return GeneratedSamples(
      options, [prompter = Prompter(DemoModel(), {})](const Sample& sample) { return prompter.SizeOf(sample); });
}

size_t Occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; at += part.size()) ++count;
  return count;
}

TEST(GeneratedTasks, FillTheirLengthAndHoldTheirAnswers) {
  const Prompter prompter(DemoModel(), {});
  std::set<std::string> tasks;
  for (const SampleSource& source : Sources({.names = {"RULER", "needle", "facts", "passkey"},
                                             .lengths = {1900, 12000},
                                             .depths = {50},
                                             .samples = 1})) {
    const Sample sample = source.make();
    EXPECT_THAT(prompter.SizeOf(sample), testing::AllOf(testing::Le(source.length), testing::Ge(source.length - 110)))
        << source.id;
    for (const std::string& answer : sample.questions.at(0).answers)
      EXPECT_THAT(sample.context, HasSubstr(answer)) << source.id;
    tasks.insert(sample.questions[0].task);
  }
  EXPECT_EQ(tasks.size(), 16);
}

TEST(GeneratedTasks, TheHardOnesSayEachAnswerOnceAndComeBackFromTheirLines) {
  const Prompter prompter(DemoModel(), {});
  const std::vector<SampleSource> sources = Sources({.names = {"hard"}, .lengths = {1200}, .samples = 1});
  ASSERT_EQ(sources.size(), 4);
  for (const SampleSource& source : sources) {
    const Sample sample = source.make();
    const Prompt prompt = prompter.Make(sample);
    EXPECT_THAT(prompt.Length(), testing::AllOf(testing::Le(1200), testing::Ge(1150))) << source.id;
    const std::string text = DemoModel().Detokenize(prompt.context);
    size_t answers = 0;
    for (const Question& question : sample.questions) {
      answers += question.answers.size();
      for (const std::string& answer : question.answers) EXPECT_EQ(Occurrences(text, answer), 1) << answer;
    }
    EXPECT_GE(answers, 4);
    const Prompt again = prompter.Make(ParseDataset(DatasetLines(sample), "d", "").at(0).make());
    EXPECT_EQ(again.context, prompt.context);
    EXPECT_EQ(again.turns.back().tokens, prompt.turns.back().tokens);
  }
}

TEST(GeneratedTasks, DependOnTheSeedAlone) {
  const auto context = [](uint32_t seed, size_t samples, size_t index) {
    return Sources({.names = {"niah_multivalue"}, .lengths = {600}, .samples = samples, .seed = seed})[index]
        .make()
        .context;
  };
  EXPECT_EQ(context(1, 2, 1), context(1, 9, 1));
  EXPECT_NE(context(1, 2, 1), context(1, 2, 0));
  EXPECT_NE(context(1, 2, 1), context(2, 2, 1));
}

TEST(GeneratedTasks, EachQuestionsKeyHasItsValueOnce) {
  for (const SampleSource& source : Sources({.names = {"niah_multikey_1", "niah_multikey_2", "niah_multikey_3"},
                                             .lengths = {1500},
                                             .samples = 1,
                                             .questions = 6})) {
    const Sample sample = source.make();
    ASSERT_EQ(sample.questions.size(), 6);
    for (const Question& question : sample.questions) {
      EXPECT_EQ(Occurrences(sample.context, question.answer_prefix), 1);
      EXPECT_THAT(sample.context, HasSubstr(question.answer_prefix + " " + question.answers.at(0) + "."));
    }
  }
}

TEST(GeneratedTasks, TheWordsAskedForAreTheMostFrequent) {
  for (const SampleSource& source : Sources({.names = {"cwe", "fwe"}, .lengths = {1900, 4096, 8192}, .samples = 1})) {
    const Sample sample = source.make();
    std::istringstream list(sample.context.substr(sample.context.rfind('\n')));
    std::map<std::string, size_t> counts;
    for (std::string word; list >> word;) counts[word] += word.ends_with('.') ? 0 : 1;
    size_t least_asked = SIZE_MAX;
    for (const std::string& word : sample.questions[0].answers)
      least_asked = std::min(least_asked, std::exchange(counts[word], 0));
    for (const auto& [word, count] : counts) ASSERT_LT(count, least_asked) << source.id;
  }
}

TEST(GeneratedTasks, TheChainLeadsToEveryAnswerInOrder) {
  const Sample sample = Sources({.names = {"vt"}, .lengths = {1000}, .samples = 1})[0].make();
  const std::vector<std::string>& names = sample.questions[0].answers;
  size_t at = sample.context.find("VAR " + names[0]);
  EXPECT_THAT(sample.questions[0].text, HasSubstr(sample.context.substr(at + 12, 5)));
  for (size_t hop = 1; hop < 5; ++hop) at = sample.context.find(Cat("VAR ", names[hop], " = VAR ", names[hop - 1]), at);
  EXPECT_NE(at, std::string::npos);
}

TEST(GeneratedTasks, TheNeedleLiesAtItsDepth) {
  for (const SampleSource& source : Sources({.names = {"needle"}, .samples = 1})) {
    const Sample sample = source.make();
    const auto at = static_cast<double>(sample.context.find(sample.questions[0].answers[0]));
    EXPECT_NEAR(100 * at / static_cast<double>(sample.context.size()), source.depth.value_or(-9), 3);
  }
}

RC_GTEST_PROP(Haystack, KeepsAnyTextValid, (uint32_t seed)) {
  std::mt19937 random(seed);
  const std::vector<std::string> pieces = {"語", "語語語語語語語語語語語語語語語語語", "é", "a", " ", "\n", ". ", "\v",
                                           "𝄞"};
  std::string text = "x";
  for (size_t left = random() % 60; left > 0; --left) text += pieces[random() % pieces.size()];
  const std::string excerpt =
      Haystack(text).Excerpt(random() % 99, {{"NEEDLE.", static_cast<double>(random() % 11) / 10}}, Draws(Cat(seed)));
  RC_ASSERT(ValidUtf8Prefix(excerpt) == excerpt.size());
  RC_ASSERT(Occurrences(excerpt, "NEEDLE.") == size_t{1});
}

TEST(Dataset, TakesLongBenchsFieldsAndSharesContexts) {
  const auto sources = ParseDataset(
      R"({"input": "A?", "context": "one", "answers": ["x"], "dataset": "trec_e", "all_classes": ["x"], "length": 3}

{"input": "", "context": "two", "answers": ["y"], "dataset": "gov_report", "all_classes": null}
{"Question": "B?", "Context": "one", "Answer": 1957, "max_new_tokens": 5})",
      "dir/mine.jsonl", "So:");
  ASSERT_EQ(sources.size(), 2);
  EXPECT_THAT(
      sources[0].make().questions,
      ElementsAre(
          testing::FieldsAre("A?", "So:", ElementsAre("x"), 64, Metric::kClass, "trec_e", ElementsAre("x"), true),
          testing::FieldsAre("B?", "So:", ElementsAre("1957"), 5, Metric::kF1, "mine", ElementsAre(), false)));
  EXPECT_EQ(sources[1].make().questions[0].metric, Metric::kRougeL);
  EXPECT_EQ(ParseDataset(DatasetLines(sources[0].make()), "other", "")[0].id, sources[0].id);
}

TEST(Dataset, ScoresRulersTasksAsRulerDoes) {
  const auto metric = [](std::string_view task) {
    const std::string line = Cat(R"({"context": "c", "question": "q", "answer": ["a"], "task": ")", task, "\"}");
    return ParseDataset(line, "d", "")[0].make().questions[0].metric;
  };
  EXPECT_EQ(metric("niah_multivalue"), Metric::kAllFound);
  EXPECT_EQ(metric("qa_2"), Metric::kAnyFound);
}

TEST(Dataset, NamesTheBadLine) {
  const std::string good = R"({"context": "c", "input": "q", "answers": ["a"]})";
  std::string wide = "{";
  for (size_t i = 0; i < 1'000'000; ++i) wide += "\"" + std::to_string(i) + "\":0,";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {wide, "too many members"},
      {"{", "not valid JSON"},
      {"[]", "not a JSON object"},
      {std::string(100000, '['), "nested too deeply"},
      {R"({"input": "q"})", "no \"context\""},
      {R"({"context": 1})", "must be text"},
      {R"({"context": "c"})", "no \"input\""},
      {R"({"context": "c", "input": "q"})", "missing?"},
      {R"({"context": "c", "input": "q", "answers": {"a": "b"}})", "must be text"},
      {R"({"context": "c", "input": "q\u0000"})", "NUL"},
      {R"({"context": "c", "input": "q", "answers": "a", "metric": "bleu"})", "not one of"},
      {R"({"context": "c", "input": "q", "answers": "a", "dataset": "trec"})", "all_classes"},
      {R"({"context": "c", "input": "q", "answers": "a", "max_new_tokens": -1})", "max_new_tokens"},
      {R"({"context": 1e999})", "too large"}};
  for (const auto& one : cases) {
    EXPECT_THAT([&] { ParseDataset(Cat(good, "\n\n", one.first, "\n", good), "d", ""); },
                testing::AllOf(FailsWith("line 3: "), FailsWith(one.second)));
  }
}

RC_GTEST_PROP(Dataset, ADamagedLineIsRefusedOrWhole, (uint32_t seed)) {
  std::mt19937 random(seed);
  std::string line = R"({"context": "c", "input": "q", "answers": ["a", 1], "max_new_tokens": 9, "dataset": "lcc"})";
  constexpr std::string_view kDamage = "0a-,:[]{}\"\\\n ";
  for (size_t left = 1 + random() % 2; left > 0; --left)
    line[random() % line.size()] = kDamage[random() % kDamage.size()];
  try {
    RC_ASSERT(!ParseDataset(line, "d", "").at(0).make().questions.at(0).text.empty());
  } catch (const InputError& error) {
    RC_ASSERT(std::string_view(error.what()).starts_with("\"d\" line "));
  }
}

}  // namespace
}  // namespace kvsift
