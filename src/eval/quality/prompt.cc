#include "eval/quality/prompt.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/templates/sequel.h"

namespace kvsift {
namespace {

constexpr size_t kPredictedTokens = 128;

}  // namespace

size_t Prompt::Length() const {
  size_t longest = continuation.size();
  for (const Turn& turn : turns)
    longest = std::max(longest, (is_dialogue ? longest : 0) + turn.tokens.size() + turn.max_tokens);
  return context.size() + longest;
}

Prompter::Prompter(Model model, const EvalOptions& options)
    : model_(std::move(model)),
      options_(options.prompt),
      frame_(MakeChatFrame(model_.engine(), options.prompt)),
      max_tokens_(options.max_tokens),
      truncates_(options.truncates) {}

const ChatTemplate& Prompter::format() const {
  return format_ ? *format_
                 : format_.emplace(model_.engine(),
                                   TemplateChoice{options_.chat_template, options_.jinja, options_.template_arguments});
}

DocumentPrompt Prompter::AfterHistory(const Sample& sample, std::span<const Image> images) const {
  Chat chat{sample.history};
  if (!options_.system.empty() && chat.messages[0].role != Role::kSystem)
    chat.messages.insert(chat.messages.begin(), {Role::kSystem, options_.system});
  chat.messages.push_back({Role::kUser, "text"});
  const PromptText text = format().Apply(chat).prompt;
  if (text.turns.empty()) throw InputError("the chat template does not put a user's text in the prompt.");
  // As in a served chat, the system prompt is never evicted.
  const size_t opening = std::min(text.system ? text.system->end : text.turns.front().begin, text.turns.back().begin);
  PromptTokens tokens = TokenizeText(model_.engine(), text, {0, opening});
  model_.engine().vocabulary().AddStart(tokens.tokens);
  const size_t pinned = tokens.tokens.size();
  tokens = TokenizeText(model_.engine(), text, {opening, text.turns.back().begin}, std::move(tokens));
  DocumentPrompt prompt = PromptForDocument(model_, {std::move(tokens.tokens)}, sample.context, images);
  prompt.pinned = pinned;
  return prompt;
}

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
  Prompt prompt{sample.history.empty() ? PromptForDocument(model_, frame_, sample.context, images)
                                       : AfterHistory(sample, images)};
  prompt.is_dialogue = sample.is_dialogue;
  std::optional<std::vector<Token>> turn_start;
  for (const Question& question : sample.questions) {
    prompt.turns.push_back(
        {PromptForQuestion(model_, question.text, frame_.suffix, model_.Tokenize(question.answer_prefix), turn_start),
         question.max_tokens});
    if (sample.is_dialogue && !turn_start)
      turn_start = SequelOf(model_.engine(), format(), {}, Ending::kReply).to_user_text;
  }
  return prompt;
}

size_t Prompter::SizeOf(const Sample& sample) const { return Tokenize(sample).Length(); }

Prompt Prompter::Make(const Sample& sample) const {
  Prompt prompt = Tokenize(sample);
  for (Prompt::Turn& turn : prompt.turns) turn.max_tokens = max_tokens_.value_or(turn.max_tokens);
  if (prompt.turns.empty() && prompt.continuation.size() < 2) throw InputError("the task needs a greater --length.");
  const size_t excess = SaturatingSub(prompt.Length(), model_.info().context);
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
