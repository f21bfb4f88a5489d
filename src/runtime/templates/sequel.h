#pragma once
#include "runtime/templates/chat_template.h"

namespace kvsift {

/// What a sequence's tokens end within.
enum class Ending : uint8_t { kUserText, kReply, kPlainText };

/// The template's tokens that may follow a sequence that was saved.
struct Sequel {
  std::vector<Token> to_user_text;  // After them, a user's text can follow.
  std::vector<Token> to_new_chat;   // After them, a whole rendered chat can.
};

/// Those that the sequence has already are left out. Throws InputError.
Sequel SequelOf(const Engine& engine, const ChatTemplate& format, std::span<const Token> tokens, Ending ending);

}  // namespace kvsift
