// Tools and thinking in the format of Hermes and Qwen, for a template that has none of its own.
#pragma once
#include <string>

#include "kvsift/chat.h"

namespace kvsift {

/// Renders no prompt: llama.cpp derives the format's grammar and parser from it.
extern const char* const kGenericTemplate;

inline constexpr const char* kNoParameters = R"({"type": "object", "properties": {}})";

/// For the end of the system prompt.
std::string DescribeTools(const std::vector<Tool>& tools);

/// GBNF for a reply that is nothing but calls, or else an answer in `schema`, if there is one. The schemas must be
/// enforceable ones.
std::string GrammarOfCalls(const Chat& chat, const std::string& schema);

/// The chat with its tools, calls and results written into the texts of plain turns.
Chat WithToolsSpelt(const Chat& chat);

}  // namespace kvsift
