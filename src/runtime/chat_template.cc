#include "runtime/chat_template.h"

#include <array>

#include "base/strings.h"
#include "kvsift/error.h"
#include "llama.h"

namespace kvsift {
namespace {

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

std::string Mark(size_t turn) { return "@kvsift-" + std::to_string(turn) + '@'; }

std::string Unescaped(std::string source) {
  for (size_t at = source.find("\\n"); at != std::string::npos; at = source.find("\\n", at))
    source.replace(at, 2, "\n");
  return source;
}

}  // namespace

ChatTemplate::ChatTemplate(const Engine& engine, const std::string& name)
    : name_(name), source_(name.empty() ? engine.info().chat_template : name) {
  if (source_.empty()) source_ = "chatml";
}

std::vector<Passage> ChatTemplate::Render(std::span<const Turn> turns, bool opens_reply) const {
  // The template gets marks for the texts, inside the white space that it may trim.
  std::vector<std::string> marked;
  for (const Turn& turn : turns) {
    const std::string_view core = Trim(turn.text);
    const size_t begin = core.empty() ? 0 : core.data() - turn.text.data();
    marked.push_back(std::string(turn.text).replace(begin, core.size(), Mark(marked.size())));
  }
  std::vector<llama_chat_message> messages(turns.size());
  for (size_t i = 0; i < turns.size(); ++i) messages[i] = {turns[i].role.c_str(), marked[i].c_str()};
  const auto apply = [&](std::string& text) {
    return llama_chat_apply_template(source_.c_str(), messages.data(), messages.size(), opens_reply, text.data(),
                                     static_cast<int32_t>(text.size()));
  };
  std::string text;
  const int32_t length = apply(text);
  if (length < 0) FailUnknown(name_);
  text.resize(length);
  apply(text);

  std::vector<Passage> passages;
  size_t done = 0;
  for (size_t i = 0; i < turns.size(); ++i) {
    const size_t at = text.find(Mark(i), done);
    if (at == std::string::npos)
      throw InputError(Cat("the chat template has no place for a ", turns[i].role, " message there."));
    passages.push_back({text.substr(done, at - done)});
    passages.push_back({std::string(Trim(turns[i].text)), i});
    done = at + Mark(i).size();
  }
  passages.push_back({text.substr(done)});
  return passages;
}

std::string ChatTemplate::DefaultSystemPrompt() const {
  std::vector<Passage> frame;
  try {
    frame = Render(std::array{Turn{"system", "text"}}, false);
  } catch (const InputError&) {
    return "";
  }
  const std::string& before = frame.front().text;
  const std::string& after = frame.back().text;
  if (Trim(before).empty() || Trim(after).empty()) return "";
  // llama.cpp's built-in form leaves it out. It counts only as one literal: a whole system turn, with no Jinja inside.
  const std::string source = Unescaped(source_);
  for (size_t at = source.find(before); at != std::string::npos; at = source.find(before, at + 1)) {
    const size_t begin = at + before.size();
    const size_t end = source.find(after, begin);
    if (end < source.find_first_of("{}'\"\\", begin)) return source.substr(begin, end - begin);
  }
  return "";
}

}  // namespace kvsift
