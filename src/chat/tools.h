// Tools in the format of Hermes and Qwen, since llama.cpp's built-in templates have none of their own.
#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvsift/chat.h"

namespace kvsift {

inline constexpr std::string_view kCallStart = "<tool_call>";

/// For the end of the system prompt. Throws InputError.
std::string DescribeTools(const std::vector<Tool>& tools);

/// The message's content, with its calls after it or, for a tool's, with tags around it.
std::string MessageText(const Message& message);

/// GBNF for the calls that the chat allows, or else for JSON by `other_schema` if there is one. Throws InputError.
std::string CallsGrammar(const Chat& chat, const std::string& other_schema);
/// The same for calls alone, after the first kCallStart.
std::string GrammarInsideCall(const Chat& chat);

/// The calls that `text` is made of, if it holds nothing else and all are whole and name one of the tools.
std::optional<std::vector<ToolCall>> ParseCalls(std::string_view text, const std::vector<std::string>& tools);

}  // namespace kvsift
