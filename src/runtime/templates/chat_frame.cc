#include "runtime/templates/chat_frame.h"

#include <algorithm>

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

/// One user's turn, and the start of the answer.
PromptText Sample(const ChatTemplate& format, const std::string& system, std::optional<int64_t> time = {}) {
  Chat chat{.messages = {{Role::kUser, "text"}}, .time = time};
  if (!system.empty()) chat.messages.insert(chat.messages.begin(), {Role::kSystem, system});
  if (!format.is_asked_to_think()) {
    chat.messages.push_back({Role::kAssistant, "text"});
    chat.template_arguments = R"({"enable_thinking": false})";
  }
  PromptText sample = format.Apply(chat).prompt;
  if (sample.turns.size() != 1) throw InputError("the chat template does not put a user's text in the prompt once.");
  if (sample.continued) sample.text.resize(sample.continued->begin);
  return sample;
}

std::string_view Opening(const PromptText& sample) {
  return std::string_view(sample.text).substr(0, sample.turns[0].begin);
}

/// If the template has a system prompt that one of the caller's would replace: what opens a user's turn.
std::optional<std::vector<Token>> BareOpening(const Engine& engine, const ChatTemplate& format) {
  const PromptText without = Sample(format, "");
  const PromptText with = Sample(format, "text");
  if (!with.system || with.system->end > with.turns[0].begin) return std::nullopt;
  const std::string_view before = Opening(with).substr(0, with.system->begin);
  const std::string_view after = Opening(with).substr(with.system->end);
  const std::string_view opening = Opening(without);
  if (opening.size() <= before.size() + after.size() || !opening.starts_with(before) || !opening.ends_with(after))
    return std::nullopt;
  const std::string system_turn =
      format.Apply({.messages = {{Role::kSystem, "text"}}, .opens_reply = false}).prompt.text;
  if (!Opening(with).starts_with(system_turn)) return std::nullopt;
  // More control tokens before the system prompt than before a user's text would be a preamble, which must stay.
  const auto controls = [&](TokenRange bytes) {
    return std::ranges::count_if(with.specials, [&](const auto& special) {
      return bytes.begin <= special.bytes.begin && special.bytes.end <= bytes.end;
    });
  };
  const TokenRange own{system_turn.size(), with.turns[0].begin};
  if (controls({0, before.size()}) > controls(own)) return std::nullopt;
  return TokenizeText(engine, with, own).tokens;
}

}  // namespace

ChatFrame MakeChatFrame(const Engine& engine, const ChatTemplate& format, const std::string& system,
                        std::optional<int64_t> time) {
  const PromptText sample = Sample(format, system, time);
  const TokenRange text = sample.turns[0];
  ChatFrame frame{.suffix = TokenizeText(engine, sample, {text.end, sample.text.size()}).tokens};
  const TokenRange own = sample.system.value_or(TokenRange{0, 0});
  size_t done = 0;
  for (const size_t end : {std::min(own.begin, text.begin), std::min(own.end, text.begin), text.begin}) {
    std::ranges::copy(TokenizeText(engine, sample, {done, end}).tokens, std::back_inserter(frame.prefix));
    done = end;
  }
  try {
    // What the user has asked of the template may stand in its system prompt.
    if (auto bare = system.empty() && !format.has_arguments() ? BareOpening(engine, format) : std::nullopt)
      frame.prefix = std::move(*bare);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it takes no system prompt alone, so its own stays.
  }
  engine.vocabulary().AddStart(frame.prefix);
  return frame;
}

std::optional<ChatTemplate> TemplateOf(const Engine& engine, const PromptOptions& options) {
  if (options.chat_template.empty() && engine.info().chat_template.empty()) return std::nullopt;
  return ChatTemplate(engine, {options.chat_template, options.jinja, options.template_arguments});
}

ChatFrame MakeChatFrame(const Engine& engine, const PromptOptions& options) {
  if (const std::optional<ChatTemplate> format = TemplateOf(engine, options))
    return MakeChatFrame(engine, *format, options.system);
  const Vocabulary& vocabulary = engine.vocabulary();
  ChatFrame frame{vocabulary.Plain(options.system), vocabulary.Plain("\n")};
  if (!options.system.empty()) std::ranges::copy(vocabulary.Plain("\n\n"), std::back_inserter(frame.prefix));
  vocabulary.AddStart(frame.prefix);
  return frame;
}

DocumentPrompt PromptForDocument(const Model& model, const ChatFrame& frame, std::string_view text,
                                 std::span<const Image> images) {
  DocumentPrompt prompt{frame.prefix, frame.prefix.size()};
  for (const Image& image : images) model.engine().AppendImage(image, prompt.context, prompt.images);
  prompt.text_start = prompt.context.size();
  std::ranges::copy(model.Tokenize(Trim(text)), std::back_inserter(prompt.context));
  return prompt;
}

std::vector<Token> PromptForQuestion(const Model& model, std::string_view question, std::span<const Token> turn_end,
                                     std::span<const Token> answer_prefix,
                                     const std::optional<std::vector<Token>>& turn_start) {
  const std::vector<Token> words =
      model.Tokenize(question.empty() ? "" : Cat(turn_start ? "" : "\n\n", Trim(question)));
  std::vector<Token> tokens = turn_start.value_or(std::vector<Token>());
  for (const std::span<const Token> more : {std::span(words), turn_end, answer_prefix})
    tokens.insert(tokens.end(), more.begin(), more.end());
  return tokens;
}

}  // namespace kvsift
