#include "runtime/chat_frame.h"

#include "base/strings.h"
#include "kvsift/error.h"
#include "llama.h"

namespace kvsift {
namespace {

// The template is rendered around marks, so that users' text is tokenised apart and never as control tokens.
constexpr const char* kSystemMark = "@kvsift-system@";
constexpr const char* kUserMark = "@kvsift-user@";

[[noreturn]] void FailUnknown(const std::string& name) {
  std::vector<const char*> known(llama_chat_builtin_templates(nullptr, 0));
  llama_chat_builtin_templates(known.data(), known.size());
  const std::vector<std::string> names(known.begin(), known.end());
  if (name.empty()) {
    throw InputError(
        "llama.cpp does not know the model's chat template. Name one with --chat-template, such as chatml.");
  }
  throw InputError(Cat("unknown chat template ", Quote(name), ". Did you mean ", Quote(Nearest(name, names)), "?"));
}

std::string Render(const Engine& engine, bool has_system, const std::string& name) {
  const char* source = name.empty() ? llama_model_chat_template(&engine.weights(), nullptr) : name.c_str();
  if (source == nullptr) return has_system ? Cat(kSystemMark, "\n\n", kUserMark, '\n') : Cat(kUserMark, '\n');
  std::vector<llama_chat_message> messages;
  if (has_system) messages.push_back({"system", kSystemMark});
  messages.push_back({"user", kUserMark});
  const int32_t length = llama_chat_apply_template(source, messages.data(), messages.size(), true, nullptr, 0);
  if (length < 0) FailUnknown(name);
  std::string text(length, '\0');
  llama_chat_apply_template(source, messages.data(), messages.size(), true, text.data(), length);
  return text;
}

}  // namespace

ChatFrame MakeChatFrame(const Engine& engine, const std::string& system, const std::string& name) {
  const Vocabulary& vocabulary = engine.vocabulary();
  const std::string rendered = Render(engine, !system.empty(), name);
  std::string_view rest = rendered;
  ChatFrame frame;
  const auto add = [&](const std::vector<Token>& tokens) {
    frame.prefix.insert(frame.prefix.end(), tokens.begin(), tokens.end());
  };
  const auto add_up_to = [&](std::string_view mark, std::string_view what) {
    const size_t at = rest.find(mark);
    if (at == std::string_view::npos) throw InputError(Cat("the chat template has no place for ", what, "."));
    add(vocabulary.WithControl(rest.substr(0, at)));
    rest.remove_prefix(at + mark.size());
  };
  if (!system.empty()) {
    add_up_to(kSystemMark, "a system prompt");
    add(vocabulary.Plain(system));
  }
  add_up_to(kUserMark, "a user's message");
  vocabulary.AddStart(frame.prefix);
  frame.suffix = vocabulary.WithControl(rest);
  return frame;
}

}  // namespace kvsift
