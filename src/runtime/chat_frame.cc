#include "runtime/chat_frame.h"

#include <span>

#include "runtime/chat_template.h"

namespace kvsift {

ChatFrame MakeChatFrame(const Engine& engine, const std::string& system, const std::string& name) {
  const Vocabulary& vocabulary = engine.vocabulary();
  std::vector<Turn> turns = {{"user", "text"}};
  if (!system.empty()) turns.insert(turns.begin(), {"system", system});
  std::vector<Passage> passages = {{system, 0}, {system.empty() ? "" : "\n\n"}, {"text", 1}, {"\n"}};
  if (!name.empty() || !engine.info().chat_template.empty()) passages = ChatTemplate(engine, name).Render(turns, true);
  ChatFrame frame{.suffix = vocabulary.WithControl(passages.back().text)};
  for (const Passage& passage : std::span(passages).first(passages.size() - 2)) {
    const std::vector<Token> tokens =
        passage.turn ? vocabulary.Plain(passage.text) : vocabulary.WithControl(passage.text);
    frame.prefix.insert(frame.prefix.end(), tokens.begin(), tokens.end());
  }
  vocabulary.AddStart(frame.prefix);
  return frame;
}

}  // namespace kvsift
