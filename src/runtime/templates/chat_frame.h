#pragma once
#include <string>
#include <vector>

#include "kvsift/document.h"
#include "runtime/templates/chat_template.h"

namespace kvsift {

/// The tokens around one user message.
struct ChatFrame {
  std::vector<Token> prefix;
  /// Ends the turn and opens the answer itself, past any thinking, unless the template's arguments ask for that.
  std::vector<Token> suffix;
};

/// Each throws InputError.
ChatFrame MakeChatFrame(const Engine& engine, const ChatTemplate& format, const std::string& system);
/// For a document. It leaves out a system prompt that the template would make up, and a model without a template gets
/// plain text.
ChatFrame MakeChatFrame(const Engine& engine, const PromptOptions& options);

}  // namespace kvsift
