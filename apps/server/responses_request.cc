// The requests of OpenAI's Responses protocol.
#include "server/request.h"

namespace kvsift::server {
namespace {

void AddParts(Fields& item, const std::string& name, Attachments& attachments, Message& message) {
  if (item.Required(name).is_string()) return AddText(message, item.RequiredText(name));
  for (Fields& part : item.Objects(name)) {
    const std::string type = part.RequiredText("type");
    if (type == "input_text" || type == "output_text" || type == "refusal") {
      AddText(message, part.RequiredText(type == "refusal" ? type : "text"));
    } else if (type == "input_image") {
      attachments.AddImage(message, part.Text("image_url").value_or(""), part.PathOf("image_url"));
    } else if (type == "input_file") {
      AddFilePart(part, attachments, message);
    } else {
      attachments.AddOther(message, part, "type",
                           "must be input_text, input_image, input_file, output_text or refusal");
    }
  }
}

/// The items of one reply come one by one, and make one message.
Message& AssistantAtEnd(std::vector<Message>& messages) {
  return !messages.empty() && messages.back().role == Role::kAssistant ? messages.back()
                                                                       : messages.emplace_back(Role::kAssistant, "");
}

/// The first of these fields that it has, as text.
std::string SubstanceOf(Fields& item, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const std::optional<std::string> text = item.Spelt(name)) return *text;
  }
  return "";
}

/// A history that another server began may hold calls of OpenAI's own tools, such as local_shell_call.
void AddOtherItem(Fields& item, const std::string& type, std::vector<Message>& messages) {
  constexpr std::string_view kCall = "_call";
  const std::optional<std::string> id = item.Text("call_id");
  if (id && type.ends_with(kCall)) {
    AssistantAtEnd(messages).tool_calls.push_back(
        {type.substr(0, type.size() - kCall.size()), SubstanceOf(item, {"arguments", "action", "operation"}), *id});
  } else if (id && type.ends_with("_output")) {
    messages.push_back({.role = Role::kTool, .content = SubstanceOf(item, {"output", "tools"}), .tool_call_id = *id});
  } else if (type == "item_reference") {
    item.Fail("type", "cannot be item_reference, since no response is stored. Send the item itself");
  } else {
    item.Unknown("type");
  }
}

void AddItem(Fields& item, Attachments& attachments, std::vector<Message>& messages) {
  const std::string type = item.Text("type").value_or("message");
  if (type == "message") {
    const Role role = RoleOf(item);
    // Most templates take one system prompt, and agents send instructions and a developer's message.
    const bool joins = role == Role::kSystem && messages.size() == 1 && messages[0].role == role;
    if (!joins && role != Role::kAssistant) messages.emplace_back(role, "");
    AddParts(item, "content", attachments, role == Role::kAssistant ? AssistantAtEnd(messages) : messages.back());
  } else if (type == "function_call" || type == "custom_tool_call") {
    const std::string arguments =
        type == "function_call" ? item.RequiredText("arguments") : ArgumentsOfInput(item.RequiredText("input"));
    AssistantAtEnd(messages).tool_calls.push_back({FunctionNameOf(item), arguments, item.RequiredText("call_id")});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({.role = Role::kTool, .content = "", .tool_call_id = item.RequiredText("call_id")});
    AddParts(item, "output", attachments, messages.back());
  } else if (type == "reasoning") {
    for (Fields& part : item.Objects("content")) AssistantAtEnd(messages).reasoning += part.RequiredText("text");
  } else {
    AddOtherItem(item, type, messages);
  }
}

}  // namespace

Chat ReadResponses(Fields& body, Attachments& attachments, ToolOrigins& origins) {
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (const Json* given = body.Find(name); given != nullptr && *given != Json(""))
      body.Fail(name,
                "is not supported, since no response is stored. Send the whole conversation, whose cache is reused");
  }
  Chat chat;
  if (const std::optional<std::string> instructions = body.Text("instructions"))
    chat.messages.push_back({Role::kSystem, *instructions});
  if (body.Required("input").is_string()) {
    chat.messages.push_back({Role::kUser, body.RequiredText("input")});
  } else {
    attachments.ForEach(body.Objects("input"), [&](Fields& item) { AddItem(item, attachments, chat.messages); });
  }
  for (Fields& tool : body.Objects("tools")) AddResponsesTool(tool, chat.tools, origins);
  ReadToolChoice(body, chat, FunctionNameOf);
  return chat;
}

void ReadResponsesSettings(Fields& body, Request& request) {
  std::string& effort = std::get<Chat>(request.prompt).reasoning_effort;
  if (std::optional<Fields> reasoning = body.Object("reasoning")) effort = reasoning->Text("effort").value_or(effort);
  std::optional<Fields> text = body.Object("text");
  if (std::optional<Fields> format = text ? text->Object("format") : std::nullopt) {
    format->Allow({"name", "description"});
    if (const std::optional<Schema> schema = SchemaOfFormat(*format)) SetSchema(request, *schema);
  }
}

}  // namespace kvsift::server
