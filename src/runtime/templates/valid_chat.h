#pragma once
#include "kvsift/chat.h"

namespace kvsift {

/// Throws InputError for a fault in the chat that no template could mend, and past the limits of its size.
void RequireValid(const Chat& chat);

}  // namespace kvsift
