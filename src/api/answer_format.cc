#include "api/answer_format.h"

#include <algorithm>

#include "base/strings.h"

namespace kvsift {

std::shared_ptr<const AnswerFormat> AnswerFormat::Of(const Engine& engine, const ChatTemplate& format,
                                                     const PromptOptions& options, std::span<const Token> turn_end) {
  // A saved document does not say which it was, and some templates end their prompts alike either way.
  for (const bool thinks : {format.is_asked_to_think(), true}) {
    Chat chat{.messages = {{Role::kUser, "text"}},
              .template_arguments = Cat(R"({"enable_thinking": )", thinks ? "true" : "false", '}')};
    const PromptText text = format.Apply(chat).prompt;
    if (text.turns.size() == 1 &&
        std::ranges::equal(TokenizeText(engine, text, {text.turns[0].end, text.text.size()}).tokens, turn_end))
      return std::shared_ptr<const AnswerFormat>(new AnswerFormat(format, std::move(chat), options, thinks));
  }
  return nullptr;
}

std::optional<ReplyFormat> AnswerFormat::For(const Sampling& sampling) const {
  const bool is_forced = !(options_.answer_prefix + sampling.grammar + sampling.json_schema).empty();
  if (is_forced && !thinks_) return std::nullopt;
  const ReplyRules rules{sampling.json_schema, options_.splits_reasoning, options_.reasoning_budget,
                         sampling.loosens_schema};
  return std::move(format_.Apply(chat_, rules).reply);
}

}  // namespace kvsift
