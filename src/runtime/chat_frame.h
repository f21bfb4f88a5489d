#pragma once
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace kvsift {

/// The tokens around one user message.
struct ChatFrame {
  std::vector<Token> prefix;
  std::vector<Token> suffix;  // Ends the turn and opens the assistant's.
};

/// Uses the built-in template `name`, or else the model's. A model without one gets plain text.
/// Throws InputError if llama.cpp does not know the template.
ChatFrame MakeChatFrame(const Engine& engine, const std::string& system, const std::string& name);

}  // namespace kvsift
