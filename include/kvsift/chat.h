#pragma once
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvsift/image.h"

namespace kvsift {

enum class Role : uint8_t { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
  std::string name;
  std::string arguments;  ///< A JSON object.
  std::string id = {};    ///< In a reply, empty unless the model wrote one.
};

struct MessageImage {
  size_t offset;  ///< It stands before this byte of the message's content.
  Image image;
};

/// Its text is never read as control tokens, whatever it spells.
struct Message {
  Role role = Role::kUser;
  std::string content;
  std::vector<ToolCall> tool_calls = {};  ///< Only an assistant's.
  std::vector<MessageImage> images = {};  ///< In order; only a user's or a tool's.
  std::string reasoning = {};             ///< An assistant's. The template decides whether the model sees it again.
  std::string name = {};                  ///< Of the tool whose result this is.
  std::string tool_call_id = {};
  /// If the content came in parts, the offsets of the line ends that join them. Some templates join them otherwise.
  std::vector<size_t> joints = {};
  std::vector<std::string> found_tools = {};  ///< Deferred tools that a search has found, by name.
};

struct Tool {
  std::string name;
  std::string description;
  std::string parameters;    ///< A JSON Schema for its arguments.
  bool is_strict = false;    ///< RequireValidReply checks its calls.
  bool is_deferred = false;  ///< A template that knows of such tools shows it only where a message has found it.
};

enum class ToolChoice : uint8_t { kAuto, kNone, kRequired };

/// A conversation so far. If the last message is the assistant's, the reply continues it.
struct Chat {
  std::vector<Message> messages;
  std::vector<Tool> tools = {};  ///< The model gets them in the order of their names.
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string required_tool = {};  ///< With kRequired: the only one that may be called.
  bool allows_several_calls = true;
  bool opens_reply = true;              ///< False ends the prompt after the last message.
  std::string template_arguments = {};  ///< A JSON object of variables for the template, over the service's.
  std::string reasoning_effort = {};    ///< Such as "low", for a template that has levels. "none" turns thinking off.
  bool continues_reply = true;          ///< False opens a new reply even after the assistant's message.
  /// In seconds since 1970, for a template that prints the date. Unset takes the clock's, so no cache outlasts the day.
  std::optional<int64_t> time = {};
};

}  // namespace kvsift
