// The fields that only a chat has.
#include <map>

#include "server/request.h"

namespace kvsift::server {
namespace {

Image ImageOf(Fields& part) {
  Fields address = part.RequiredObject("image_url");
  Image image = Image::FromDataUrl(address.RequiredText("url"), address.PathOf("url"));
  // OpenAI's hint at a resolution, which here is the projector's.
  address.Allow({"detail"});
  address.Finish();
  return image;
}

Message WithContent(Fields& fields, Role role) {
  const Json* content = fields.Find("content");
  if (content == nullptr && role == Role::kAssistant) return {role, ""};
  if (content == nullptr || !content->is_array()) return {role, fields.RequiredText("content")};
  Message message{role, ""};
  for (Fields& part : fields.Objects("content")) {
    const std::string type = part.RequiredText("type");
    if (type == "image_url") {
      message.images.push_back({message.content.size(), ImageOf(part)});
    } else if (type == "text" || type == "refusal") {
      AddText(message, part.RequiredText(type));
    } else if (type == "tool_reference") {
      AddText(message, part.RequiredText("name"));
    } else {
      part.Fail("type", "is " + apps::Dump(type.substr(0, 40)) + ", and only text and image_url are supported");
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

Message MessageOf(Fields& fields) {
  Message message = WithContent(fields, RoleOf(fields));
  if (message.role == Role::kAssistant) {
    for (Fields& call : fields.Objects("tool_calls")) {
      const std::string id = call.Text("id").value_or("");
      Fields function = FunctionOf(call);
      const Json& arguments = function.Required("arguments");
      message.tool_calls.push_back({function.RequiredText("name"),
                                    arguments.is_string() ? arguments.get<std::string>() : apps::Dump(arguments), id});
    }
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

void AddText(Message& message, const std::string& text) {
  const bool follows_image = !message.images.empty() && message.images.back().offset == message.content.size();
  if (!message.content.empty() && !follows_image) {
    message.joints.push_back(message.content.size());
    message.content += '\n';
  }
  message.content += text;
}

Tool ToolOf(Fields& function) {
  const Json* parameters = function.Find("parameters");
  Tool tool{function.RequiredText("name"), function.Text("description").value_or(""),
            parameters != nullptr ? apps::Dump(*parameters) : "", function.Flag("strict").value_or(false)};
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

Chat ReadChat(Fields& body) {
  Chat chat;
  body.Required("messages");
  for (Fields& message : body.Objects("messages")) chat.messages.push_back(MessageOf(message));
  for (Fields& tool : body.Objects("tools")) {
    Fields function = FunctionOf(tool);
    chat.tools.push_back(ToolOf(function));
  }
  ReadToolChoice(body, chat, [](Fields& choice) { return FunctionOf(choice).RequiredText("name"); });
  return chat;
}

}  // namespace kvsift::server
