// The fields that only a chat has.
#include <map>

#include "server/request.h"

namespace kvsift::server {
namespace {

void AddImagePart(Fields& part, Attachments& attachments, Message& message) {
  Fields address = part.RequiredObject("image_url");
  attachments.AddImage(message, address.RequiredText("url"), address.PathOf("url"));
  // OpenAI's hint at a resolution, which here is the projector's.
  address.Allow({"detail"});
  address.Finish();
}

Message WithContent(Fields& fields, Role role, Attachments& attachments) {
  const Json* content = fields.Find("content");
  if (content == nullptr && (role == Role::kAssistant || role == Role::kTool)) return {role, ""};
  if (content == nullptr || !content->is_array()) return {role, fields.RequiredText("content")};
  Message message{role, ""};
  for (Fields& part : fields.Objects("content")) {
    const std::string type = part.RequiredText("type");
    if (type == "image_url") {
      AddImagePart(part, attachments, message);
    } else if (type == "file") {
      Fields file = part.RequiredObject("file");
      AddFilePart(file, attachments, message);
    } else if (type == "text" || type == "refusal") {
      AddText(message, part.RequiredText(type));
    } else if (type == "tool_reference") {
      message.found_tools.push_back(part.RequiredText("name"));
    } else {
      attachments.AddOther(
          message, part, "type",
          "is " + apps::Dump(type.substr(0, 40)) + ", and only text, image_url and file are supported");
    }
    part.Allow({"cache_control"});
    part.Finish();
  }
  return message;
}

/// Tools, calls and choices all wrap their substance in the same way.
Fields FunctionOf(Fields& wrapper) {
  wrapper.AllowOnly("type", "function");
  Fields function = wrapper.RequiredObject("function");
  wrapper.Allow({"id", "index", "cache_control"});
  wrapper.Finish();
  return function;
}

ToolCall CallOf(Fields& call) {
  const std::string id = call.Text("id").value_or("");
  if (std::optional<Fields> custom = call.Object("custom"))
    return {custom->RequiredText("name"), ArgumentsOfInput(custom->RequiredText("input")), id};
  Fields function = FunctionOf(call);
  return {function.RequiredText("name"), function.Spelt("arguments").value_or(""), id};
}

Message MessageOf(Fields& fields, Attachments& attachments) {
  Message message = WithContent(fields, RoleOf(fields), attachments);
  if (message.role == Role::kAssistant) {
    for (Fields& call : fields.Objects("tool_calls")) message.tool_calls.push_back(CallOf(call));
  }
  message.reasoning = fields.Text("reasoning_content").value_or("");
  message.name = fields.Text("name").value_or("");
  message.tool_call_id = fields.Text("tool_call_id").value_or("");
  // Clients send back what they were given.
  fields.Allow({"refusal", "annotations", "parsed"});
  fields.Finish();
  return message;
}

}  // namespace

Role RoleOf(Fields& message) {
  static const std::map<std::string, Role> roles = {{"system", Role::kSystem},
                                                    {"developer", Role::kSystem},
                                                    {"user", Role::kUser},
                                                    {"assistant", Role::kAssistant},
                                                    {"tool", Role::kTool}};
  const auto role = roles.find(message.RequiredText("role"));
  if (role == roles.end()) message.Fail("role", "must be system, developer, user, assistant or tool");
  return role->second;
}

void AddFilePart(Fields& file, Attachments& attachments, Message& message) {
  const std::string data = file.Text("file_data").value_or("");
  // OpenAI takes bare base64 too.
  attachments.AddFile(message, file.Text("filename").value_or("file"),
                      data.empty() || data.starts_with("data:") ? data : "data:;base64," + data,
                      file.PathOf("file_data"));
}

Tool ToolOf(Fields& function) {
  const Json* parameters = function.Find("parameters");
  Tool tool{function.RequiredText("name"), function.Text("description").value_or(""),
            parameters != nullptr ? apps::Dump(*parameters) : "", function.Flag("strict").value_or(false),
            function.Flag("defer_loading").value_or(false)};
  function.Finish();
  return tool;
}

void ReadToolChoice(Fields& body, Chat& chat, std::string (*name_in)(Fields&)) {
  const Json* choice = body.Find("tool_choice");
  if (choice != nullptr && choice->is_object()) {
    Fields wrapper = body.RequiredObject("tool_choice");
    chat.required_tool = name_in(wrapper);
    chat.tool_choice = ToolChoice::kRequired;
  } else if (choice != nullptr && *choice != "auto") {
    if (*choice != "none" && *choice != "required")
      body.Fail("tool_choice", "must be auto, none, required or a function");
    chat.tool_choice = *choice == "none" ? ToolChoice::kNone : ToolChoice::kRequired;
  }
  // A model that is made to call a tool often does not know when to stop.
  chat.allows_several_calls = body.Flag("parallel_tool_calls").value_or(chat.tool_choice == ToolChoice::kAuto);
}

Chat ReadChat(Fields& body, Attachments& attachments) {
  Chat chat;
  body.Required("messages");
  attachments.ForEach(body.Objects("messages"),
                      [&](Fields& message) { chat.messages.push_back(MessageOf(message, attachments)); });
  for (Fields& tool : body.Objects("tools")) {
    if (tool.Text("type").value_or("function") != "function") {
      tool.Unknown("type");
      continue;
    }
    const bool is_deferred = tool.Flag("defer_loading").value_or(false);
    Fields function = FunctionOf(tool);
    chat.tools.emplace_back(ToolOf(function)).is_deferred |= is_deferred;
  }
  ReadToolChoice(body, chat, [](Fields& choice) { return FunctionOf(choice).RequiredText("name"); });
  return chat;
}

}  // namespace kvsift::server
