// Rewrites what agents leave in a conversation, so that the template takes it and its start stays the same.
#pragma once
#include <functional>
#include <string>

#include "kvsift/chat.h"

namespace kvsift {

/// What a template renders in its place. It would refuse, drop or move the rest.
struct Tolerance {
  /// `render` throws if the template refuses a chat.
  static Tolerance Of(const std::function<std::string(const Chat&)>& render);

  bool late_system = true;
  bool repeated_role = true;
  bool results = true;
  bool user_after_result = true;
  bool result_without_call = true;
  bool any_call_id = true;
  bool found_tools = true;
};

/// For a valid chat. Messages that are added later never change what it makes of the text before them.
Chat Mended(Chat chat, const Tolerance& tolerance);

}  // namespace kvsift
