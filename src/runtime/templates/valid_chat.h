#pragma once
#include "kvsift/chat.h"

namespace kvsift {

/// Throws InputError for a fault in the chat that no template could mend, and past the limits of its size.
void RequireValid(const Chat& chat);

/// Whether the reply goes on with the last message, rather than open another.
inline bool Continues(const Chat& chat) {
  return chat.opens_reply && chat.continues_reply && !chat.messages.empty() &&
         chat.messages.back().role == Role::kAssistant;
}

}  // namespace kvsift
