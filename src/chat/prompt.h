#pragma once
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/transcript.h"
#include "kvsift/chat.h"
#include "runtime/chat_template.h"

namespace kvsift {

/// A request's tokens, and where its parts lie among them.
struct ServedPrompt {
  std::vector<Token> tokens;
  ImageParts images = {};
  Transcript transcript;
  size_t template_end = 0;  // The first text starts here.
  size_t system_end = 0;    // Of the system prompt's text; `template_end` if there is none.
  size_t frame_end = 0;     // After any tools, where the first turn's text starts.
  size_t question_start = 0;
  std::vector<Token> turn_end = {};  // What ends a user's turn and opens the reply.
  std::string reply_start = {};      // The text that the reply continues.
  bool is_chat = false;
  bool is_exact = false;  // The caller gave the tokens, so no others with the same text will do.
};

/// Each throws InputError.
std::string RenderChat(const ChatTemplate& format, const Chat& chat);
ServedPrompt ChatPrompt(const Engine& engine, const ChatTemplate& format, const Chat& chat);
ServedPrompt PlainPrompt(const Vocabulary& vocabulary, std::vector<Token> tokens, bool is_exact);

}  // namespace kvsift
