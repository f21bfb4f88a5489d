#include "eval/quality/own_prompts.h"

#include <algorithm>

#include "kvsift/error.h"

namespace kvsift {
namespace {

/// As `ask` does. A Document has one answer prefix, so each new prefix reads the windows again.
Response Skim(const Model& model, const EvalOptions& options, const Sample& sample, const Compression& compression,
              const std::stop_token& stop) {
  PromptOptions prompt = options.prompt;
  prompt.splits_reasoning = false;
  std::optional<Document> document;
  Response response;
  Usage& usage = response.usage;
  for (const Question& question : sample.questions) {
    if (!document || prompt.answer_prefix != question.answer_prefix) {
      prompt.answer_prefix = question.answer_prefix;
      document.emplace(model, sample.context, compression, prompt);
    }
    const Sampling greedy = Greedy(options.max_tokens.value_or(question.max_tokens));
    response.answers.push_back(document->Ask(question.text, greedy, {.stop = stop}).text);
    const CacheStats& stats = document->stats();
    usage.tokens = stats.tokens_seen;
    usage.full_bytes = stats.full_bytes;
    usage.bytes += stats.bytes / sample.questions.size();
    usage.removed += stats.ratio / static_cast<double>(sample.questions.size());
    usage.peak_bytes = std::max(usage.peak_bytes, stats.peak_bytes);
  }
  usage.saw_question = true;
  return response;
}

}  // namespace

void CheckOwnPrompt(const Sample& sample, const Contender& contender) {
  if (sample.questions.empty())
    throw InputError(std::string(contender.skimming ? "skim" : "--closed-book") + " needs a task with questions.");
  if (contender.skimming && (!sample.images.empty() || !sample.history.empty() || sample.is_dialogue))
    throw InputError("skim takes only questions on a text, and this sample has images or is a chat.");
}

Response RespondWithOwnPrompt(const Model& model, const EvalOptions& options, const Prompter& prompter,
                              const Sample& sample, const Contender& contender, const Usage& full,
                              const std::stop_token& stop) {
  if (contender.skimming) return Skim(model, options, sample, *contender.skimming, stop);
  const Prompt bare = prompter.Make({"", sample.questions, {}, sample.history, sample.is_dialogue});
  Response response =
      Responder(model, bare, prompter.turn_end(), std::array{&contender}, false, stop).Respond(contender);
  response.usage.full_bytes = full.full_bytes;
  response.usage.removed = 1;
  return response;
}

}  // namespace kvsift
