#include "runtime/templates/valid_chat.h"

#include <algorithm>
#include <set>

#include "base/decode.h"
#include "base/json.h"
#include "base/strings.h"

namespace kvsift {
namespace {

constexpr size_t kMaxMessages = 65536;
constexpr size_t kMaxImages = 256;
constexpr size_t kMaxTools = 2048;
constexpr size_t kMaxParameterDepth = 128;

void RequireValid(const Message& message) {
  const std::string& content = message.content;
  RequireUtf8(content, "the text");
  if (!message.images.empty() && message.role != Role::kUser && message.role != Role::kTool)
    throw InputError("only a user's or a tool's message may have an image.");
  if (!std::ranges::is_sorted(message.images, {}, &MessageImage::offset) ||
      (!message.images.empty() && message.images.back().offset > content.size()))
    throw InputError("a message's images must lie in its content, in order.");
  const auto is_line_end = [&](size_t at) { return at < content.size() && content[at] == '\n'; };
  if (!std::ranges::all_of(message.joints, is_line_end) ||
      std::ranges::adjacent_find(message.joints, std::greater_equal()) != message.joints.end())
    throw InputError("a message's joints must be line ends in its content, in order.");
}

bool DescribesObject(const std::string& schema) {
  try {
    return ParseJson(schema, kMaxParameterDepth).value("type", "object") == "object";
  } catch (const Json::exception&) {
    return false;
  }
}

void RequireValidTools(const Chat& chat) {
  if (chat.tools.size() > kMaxTools) throw InputError(Cat("a chat may have at most ", kMaxTools, " tools."));
  std::set<std::string> names;
  for (const Tool& tool : chat.tools) {
    if (tool.name.empty()) throw InputError("a tool has no name.");
    if (!names.insert(tool.name).second) throw InputError(Cat("two tools are named ", Quote(tool.name), "."));
    if (!tool.parameters.empty() && !DescribesObject(tool.parameters))
      throw InputError(Cat("the parameters of the tool ", Quote(tool.name), " are not the JSON schema of an object."));
  }
  if (chat.tool_choice != ToolChoice::kRequired) return;
  if (names.empty()) throw InputError("tool_choice needs tools.");
  if (!chat.required_tool.empty() && !names.contains(chat.required_tool))
    throw InputError(Cat("tool_choice needs a tool that is not in tools: ", Quote(chat.required_tool), "."));
}

}  // namespace

void RequireValid(const Chat& chat) {
  if (chat.messages.empty() || chat.messages.size() > kMaxMessages)
    throw InputError(Cat("messages must have from 1 to ", kMaxMessages, " items."));
  size_t images = 0;
  for (const Message& message : chat.messages) {
    RequireValid(message);
    images += message.images.size();
  }
  if (images > kMaxImages) throw InputError(Cat("a chat may have at most ", kMaxImages, " images."));
  RequireValidTools(chat);
}

}  // namespace kvsift
