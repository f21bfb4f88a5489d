#include "eval/quality/prompt.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr size_t kPredictedTokens = 128;

}  // namespace

size_t Prompt::Length() const {
  size_t longest = continuation.size();
  for (const Turn& turn : turns) longest = std::max(longest, turn.tokens.size() + turn.max_tokens);
  return context.size() + longest;
}

Prompter::Prompter(Model model, const EvalOptions& options)
    : model_(std::move(model)),
      frame_(MakeChatFrame(model_.engine(), options.prompt)),
      max_tokens_(options.max_tokens),
      truncates_(options.truncates) {}

Prompt Prompter::Tokenize(const Sample& sample) const {
  if (sample.questions.empty()) {
    Prompt prompt{{model_.TokenizePrompt(sample.context), model_.TokenizePrompt("").size()}};
    const auto predicted = std::span(prompt.context).last(std::min(kPredictedTokens, prompt.context.size() / 2));
    prompt.continuation.assign(predicted.begin(), predicted.end());
    prompt.context.resize(prompt.context.size() - predicted.size());
    return prompt;
  }
  std::vector<Image> images;
  std::ranges::transform(sample.images, std::back_inserter(images), Image::Load);
  Prompt prompt{PromptForDocument(model_, frame_, sample.context, images)};
  for (const Question& question : sample.questions)
    prompt.turns.push_back(
        {PromptForQuestion(model_, question.text, frame_.suffix, model_.Tokenize(question.answer_prefix)),
         question.max_tokens});
  return prompt;
}

size_t Prompter::SizeOf(const Sample& sample) const { return Tokenize(sample).Length(); }

Prompt Prompter::Make(const Sample& sample) const {
  Prompt prompt = Tokenize(sample);
  for (Prompt::Turn& turn : prompt.turns) turn.max_tokens = max_tokens_.value_or(turn.max_tokens);
  if (prompt.turns.empty() && prompt.continuation.size() < 2) throw InputError("the task needs a greater --length.");
  const size_t excess = Excess(prompt.Length(), model_.info().context);
  if (excess == 0) return prompt;
  const size_t text = prompt.context.size() - prompt.text_start;
  if (!truncates_ || excess >= text) {
    throw InputError(Cat("with its answer it takes ", prompt.Length(), " tokens, and the context has ",
                         model_.info().context, truncates_ ? "." : ". --truncate cuts out the middle."));
  }
  const auto middle = prompt.context.begin() + static_cast<std::ptrdiff_t>(prompt.text_start + (text - excess) / 2);
  prompt.context.erase(middle, middle + static_cast<std::ptrdiff_t>(excess));
  prompt.is_truncated = true;
  return prompt;
}

}  // namespace kvsift
