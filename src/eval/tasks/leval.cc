#include "eval/tasks/leval.h"

#include <algorithm>

#include "base/strings.h"
#include "eval/tasks/metrics.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

struct Scoring {
  Metric metric;
  size_t max_tokens;
};

/// "AC", or "(B)" before that option's words.
bool IsChoice(const std::string& output) {
  const std::string letters = output.starts_with('(') ? output.substr(1, output.find(')') - 1) : output;
  return !letters.empty() && Trim(letters).find_first_not_of("ABCD") == std::string::npos;
}

Scoring ScoringOf(const std::string& evaluation, const std::string& task, std::span<const std::string> outputs) {
  if (evaluation == "f1") return {Metric::kF1, task == "natural_question" ? 32U : 128U};
  if (evaluation == "rouge") return {Metric::kRougeL, 512};
  if (evaluation != "exam")
    throw InputError(Cat(R"("evaluation" must be f1, rouge, exam, LLM or human, and is )", Quote(evaluation)));
  if (task == "gsm100") return {Metric::kLastNumber, 512};
  return std::ranges::all_of(outputs, IsChoice) ? Scoring{Metric::kChoice, 32} : Scoring{Metric::kAnyFound, 128};
}

}  // namespace

bool IsLEval(const Fields& row) { return row.Find({"instructions"}) != nullptr && row.Find({"context"}) == nullptr; }

std::vector<Fields> LEvalQuestions(const Fields& row, const std::string& task) {
  const std::vector<std::string> instructions = row.Texts({"instructions"});
  const std::vector<std::string> outputs = row.Texts({"outputs"});
  if (instructions.empty() || instructions.size() != outputs.size())
    throw InputError(Cat("it has ", instructions.size(), R"( "instructions" and )", outputs.size(), R"( "outputs")"));
  const std::string evaluation = Lowercase(row.Text({"evaluation"}, "f1"));
  std::vector<Fields> questions;
  if (evaluation == "llm" || evaluation == "human") return questions;
  const Scoring scoring = ScoringOf(evaluation, Lowercase(task), outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    // sci_fi adds what holds in the real world, which is not asked.
    const std::string answer = outputs[i].substr(0, outputs[i].find(" [fact:"));
    questions.emplace_back(Json{{"input", instructions[i]},
                                {"answer", answer},
                                {"metric", MetricName(scoring.metric)},
                                {"max_new_tokens", scoring.max_tokens}});
  }
  return questions;
}

}  // namespace kvsift
