#include "eval/quality/grading.h"

#include <algorithm>
#include <cmath>

namespace kvsift {
namespace {

std::vector<double> LogProbabilities(const std::vector<float>& logits) {
  const double highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  std::vector<double> logs(logits.begin(), logits.end());
  for (double& log : logs) log -= highest + std::log(total);
  return logs;
}

std::vector<Outcome> GradePrediction(const Prompt& prompt, const Response& response, const Response& full) {
  double surprise = 0;
  double divergence = 0;
  for (size_t step = 0; step < response.logits.size(); ++step) {
    const std::vector<double> ours = LogProbabilities(response.logits[step]);
    const std::vector<double> wanted = LogProbabilities(full.logits[step]);
    surprise -= ours[prompt.continuation[step + 1]];
    for (size_t token = 0; token < ours.size(); ++token)
      divergence += std::exp(wanted[token]) * (wanted[token] - ours[token]);
  }
  const auto steps = static_cast<double>(response.logits.size());
  return {{"perplexity", "perplexity", surprise / steps}, {"kl", "kl", std::max(0.0, divergence / steps)}};
}

/// Indentation is part of a line of code.
std::string_view ScoredPart(const Question& question, std::string_view answer) {
  if (question.metric != Metric::kEditSimilarity)
    answer.remove_prefix(std::min(answer.size(), answer.find_first_not_of(" \t\r\n")));
  return question.first_line_only ? answer.substr(0, answer.find('\n')) : answer;
}

}  // namespace

std::vector<Outcome> Grade(const Sample& sample, const Prompt& prompt, const Response& response, const Response& full) {
  if (sample.questions.empty()) return GradePrediction(prompt, response, full);
  std::vector<Outcome> outcomes;
  for (size_t i = 0; i < sample.questions.size(); ++i) {
    const Question& question = sample.questions[i];
    const std::string& answer = response.answers[i];
    const double agreement = ScoreAnswer(Metric::kAgreement, answer, {&full.answers[i], 1});
    const double score =
        question.metric == Metric::kAgreement
            ? agreement
            : ScoreAnswer(question.metric, ScoredPart(question, answer), question.answers, question.classes);
    outcomes.push_back({question.task, std::string(MetricName(question.metric)), score, answer, agreement});
  }
  return outcomes;
}

}  // namespace kvsift
