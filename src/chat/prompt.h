#pragma once
#include <vector>

#include "chat/chat_start.h"
#include "runtime/templates/prompt_text.h"
#include "runtime/transcript.h"

namespace kvsift {

/// A request's tokens, and where its parts lie among them.
struct ServedPrompt {
  std::vector<Token> tokens;
  ImageParts images = {};
  Transcript transcript;
  /// What the template puts before the first text, after the system prompt, and wherever it has the tools. Ascending.
  std::vector<TokenRange> frame;
  TokenRange system = {0, 0};
  size_t question_start = 0;
  std::vector<Token> turn_end = {};  // What ends a user's turn and opens the reply.
  bool is_chat = false;
  bool is_exact = false;  // The caller gave the tokens, so no others with the same text will do.
};

/// Each throws InputError.
ServedPrompt ChatPrompt(const Engine& engine, const PromptText& text);
/// With `joins`, the chat has only turns, and the first is a user's. Else it follows whole, with its system prompt and
/// tools.
ServedPrompt ChatPromptAfter(const Engine& engine, const ChatStart& start, PromptText text, bool joins);
ServedPrompt PlainPrompt(const Vocabulary& vocabulary, std::vector<Token> tokens, bool is_exact);

}  // namespace kvsift
