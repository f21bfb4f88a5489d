// Tools and thinking in the format of Hermes and Qwen, for a template that has none of its own.
#pragma once
#include <string>

#include "kvsift/chat.h"

namespace kvsift {

/// Renders no prompt: llama.cpp derives the format's grammar and parser from it.
extern const char* const kGenericTemplate;

/// For the end of the system prompt.
std::string DescribeTools(const std::vector<Tool>& tools);

/// The chat with its tools, calls and results written into the texts of plain turns.
Chat WithToolsSpelt(const Chat& chat);

}  // namespace kvsift
