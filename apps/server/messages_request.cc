// The requests of Anthropic's Messages protocol.
#include "server/request.h"

namespace kvsift::server {
namespace {

void AddSource(Fields& block, bool is_image, Attachments& attachments, Message& message) {
  Fields source = block.RequiredObject("source");
  const std::string kind = source.RequiredText("type");
  if (kind == "text") return AddText(message, source.RequiredText("data"));
  if (kind == "content" && source.Required("content").is_string())
    return AddText(message, source.RequiredText("content"));
  if (kind == "content") {
    for (Fields& part : source.Objects("content")) AddText(message, part.Text("text").value_or(""));
    return;
  }
  const std::string url = kind == "base64" ? "data:" + source.Text("media_type").value_or("image/jpeg") + ";base64," +
                                                 source.RequiredText("data")
                                           : source.Text("url").value_or("");
  const std::string field = block.PathOf("source");
  is_image ? attachments.AddImage(message, url, field) : attachments.AddFile(message, "document", url, field);
}

void AddBlock(Fields& block, const std::string& type, Attachments& attachments, Message& message) {
  if (type == "text") return AddText(message, block.RequiredText("text"));
  if (type == "tool_reference") return message.found_tools.push_back(block.RequiredText("tool_name"));
  type == "image" || type == "document" ? AddSource(block, type == "image", attachments, message)
                                        : block.Unknown("type");
}

Message ResultOf(Fields& block, Attachments& attachments) {
  Message result{.role = Role::kTool, .content = "", .tool_call_id = block.RequiredText("tool_use_id")};
  // llama.cpp gives templates no field for it.
  if (block.Flag("is_error") == true) result.content = "The call failed.";
  if (const Json* content = block.Find("content"); content != nullptr && content->is_string()) {
    AddText(result, *content);
  } else {
    for (Fields& part : block.Objects("content")) AddBlock(part, part.RequiredText("type"), attachments, result);
  }
  return result;
}

/// The results of tools come as a user's blocks, and go before that user's own words.
void AddTurn(Fields& turn, Attachments& attachments, std::vector<Message>& messages) {
  Message message{RoleOf(turn), ""};
  if (turn.Required("content").is_string()) {
    messages.emplace_back(message.role, turn.RequiredText("content"));
    return;
  }
  const size_t before = messages.size();
  for (Fields& block : turn.Objects("content")) {
    const std::string type = block.RequiredText("type");
    if (type == "thinking") {
      message.reasoning += block.RequiredText("thinking");
    } else if (type == "tool_use") {
      message.tool_calls.push_back(
          {block.RequiredText("name"), apps::Dump(block.Required("input")), block.Text("id").value_or("")});
    } else if (type == "tool_result") {
      messages.push_back(ResultOf(block, attachments));
    } else if (type != "redacted_thinking") {
      AddBlock(block, type, attachments, message);
    }
  }
  if (messages.size() == before || !message.content.empty() || !message.images.empty() || !message.found_tools.empty())
    messages.push_back(std::move(message));
}

void ReadOfferedTools(Fields& body, Chat& chat) {
  for (Fields& tool : body.Objects("tools")) {
    // One without a schema runs on Anthropic's own servers.
    if (const Json* schema = tool.Find("input_schema")) {
      chat.tools.push_back({tool.RequiredText("name"), tool.Text("description").value_or(""), apps::Dump(*schema),
                            tool.Flag("strict").value_or(false), tool.Flag("defer_loading").value_or(false)});
    } else {
      tool.Unknown("type");
    }
  }
  std::optional<Fields> choice = body.Object("tool_choice");
  if (!choice) return;
  const std::string type = choice->RequiredText("type");
  if (type == "tool") chat.required_tool = choice->RequiredText("name");
  if (type == "tool" || type == "any") {
    chat.tool_choice = ToolChoice::kRequired;
  } else if (type == "none") {
    chat.tool_choice = ToolChoice::kNone;
  } else if (type != "auto") {
    choice->Fail("type", "must be auto, any, tool or none");
  }
  chat.allows_several_calls =
      !choice->Flag("disable_parallel_tool_use").value_or(chat.tool_choice == ToolChoice::kRequired);
}

}  // namespace

Chat ReadMessages(Fields& body, Attachments& attachments) {
  Chat chat;
  if (const Json* system = body.Find("system")) {
    std::string text = system->is_string() ? system->get<std::string>() : "";
    for (Fields& block : system->is_string() ? std::vector<Fields>() : body.Objects("system"))
      text += block.RequiredText("text");
    chat.messages.push_back({Role::kSystem, text});
  }
  body.Required("messages");
  attachments.ForEach(body.Objects("messages"), [&](Fields& turn) { AddTurn(turn, attachments, chat.messages); });
  ReadOfferedTools(body, chat);
  return chat;
}

void ReadMessagesSettings(Fields& body, Request& request) {
  Chat& chat = std::get<Chat>(request.prompt);
  if (body.Find("stop_sequences") != nullptr) request.stop_strings = body.Texts("stop_sequences");
  if (std::optional<Fields> thinking = body.Object("thinking")) {
    if (thinking->RequiredText("type") == "disabled") chat.reasoning_effort = "none";
    if (const std::optional<size_t> budget = thinking->Count("budget_tokens")) request.reasoning_budget = budget;
  }
  std::optional<Fields> format = body.Object("output_format");
  if (std::optional<Fields> config = body.Object("output_config")) {
    if (chat.reasoning_effort != "none") chat.reasoning_effort = config->Text("effort").value_or(chat.reasoning_effort);
    if (!format) format = config->Object("format");
  }
  // Anthropic has no looser kind.
  if (format) SetSchema(request, {apps::Dump(format->Required("schema")), true});
}

}  // namespace kvsift::server
