#include "server/responses_tools.h"

#include "server/request.h"

namespace kvsift::server {
namespace {

std::string Qualified(const std::string& space, const std::string& name) {
  return space.empty() ? name : space + '.' + name;
}

Tool CustomTool(Fields& tool) {
  std::string description = tool.Text("description").value_or("");
  if (std::optional<Fields> format = tool.Object("format"); format && format->Text("type") == "grammar")
    description += "\n\nThe input must match this grammar:\n" + format->RequiredText("definition");
  return {.name = tool.RequiredText("name"),
          .description = description,
          .parameters = R"({"type":"object","properties":{"input":{"type":"string"}},"required":["input"]})",
          .is_deferred = tool.Flag("defer_loading").value_or(false)};
}

}  // namespace

void AddResponsesTool(Fields& tool, std::vector<Tool>& tools, ToolOrigins& origins, const std::string& space) {
  const std::string type = tool.RequiredText("type");
  if (type == "namespace" && space.empty()) {
    for (Fields& member : tool.Objects("tools")) AddResponsesTool(member, tools, origins, tool.RequiredText("name"));
    return;
  }
  // The others run on OpenAI's own servers, or need a model that was trained on them.
  if (type != "function" && type != "custom") return tool.Unknown("type");
  Tool& added = tools.emplace_back(type == "custom" ? CustomTool(tool) : ToolOf(tool));
  const ToolOrigin origin{added.name, space, type == "custom"};
  added.name = Qualified(space, origin.name);
  origins[added.name] = origin;
}

std::string FunctionNameOf(Fields& item) {
  return Qualified(item.Text("namespace").value_or(""), item.RequiredText("name"));
}

std::string ArgumentsOfInput(const std::string& input) { return apps::Dump({{"input", input}}); }

std::string InputOfArguments(const std::string& arguments) {
  const Json parsed = Json::parse(arguments, nullptr, false);
  return parsed.contains("input") && parsed["input"].is_string() ? parsed["input"].get<std::string>() : arguments;
}

std::string InputStream::Add(const std::string& arguments) {
  unread_ += arguments;
  if (!is_open_) {
    const size_t quote = unread_.find('"', unread_.find(':'));
    if (quote == std::string::npos) return "";
    unread_.erase(0, quote + 1);
    is_open_ = true;
  }
  // It fails within an escape, and once the string has ended.
  const Json text = Json::parse('"' + unread_ + '"', nullptr, false);
  if (!text.is_string()) return "";
  unread_.clear();
  return text;
}

}  // namespace kvsift::server
