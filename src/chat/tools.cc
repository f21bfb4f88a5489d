#include "chat/tools.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "grammar/schema_grammar.h"

namespace kvsift {
namespace {

constexpr std::string_view kCallEnd = "</tool_call>";
constexpr size_t kMaxDepth = 128;

Json ParametersOf(const Tool& tool) {
  if (tool.parameters.empty()) return {{"type", "object"}, {"properties", Json::object()}};
  try {
    Json schema = ParseJson(tool.parameters, kMaxDepth);
    if (schema.empty()) return ParametersOf({});
    schema.emplace("type", "object");
    if (schema["type"] == "object") return schema;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): the same error follows.
  }
  throw InputError(Cat("the parameters of the tool ", Quote(tool.name), " are not the JSON schema of an object."));
}

std::string CallHead(const std::string& name) { return Cat("\n{\"name\": ", DumpJson(name), ", \"arguments\": "); }

/// What follows the first kCallStart.
std::string CallsRule(const Chat& chat, SchemaGrammar& grammar) {
  std::vector<std::string> calls;
  for (const Tool& tool : chat.tools) {
    if (!chat.required_tool.empty() && tool.name != chat.required_tool) continue;
    try {
      const std::string arguments = grammar.Add(DumpJson(ParametersOf(tool)));
      calls.push_back(Cat(SchemaGrammar::Literal(CallHead(tool.name).substr(1)), ' ', arguments));
    } catch (const InputError& error) {
      throw InputError(Cat("in the tool ", Quote(tool.name), ", ", error.what()));
    }
  }
  if (calls.empty())
    throw InputError(Cat("tool_choice needs a tool that is not in tools: ", Quote(chat.required_tool), "."));
  std::string call = Cat("ws (", Join(calls, " | "), ") ", SchemaGrammar::Literal(Cat("}\n", kCallEnd)));
  if (!chat.allows_several_calls) return call;
  return Cat(call, " (", SchemaGrammar::Literal(Cat('\n', kCallStart)), ' ', call, ")*");
}

/// The length of the JSON object that `text` starts with. Its strings may spell the tags.
size_t ObjectLength(std::string_view text) {
  size_t depth = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') is_in_string = !is_in_string;
    if (is_in_string) {
      if (text[at] == '\\') ++at;
    } else if (text[at] == '{') {
      ++depth;
    } else if (text[at] == '}' && --depth == 0) {
      return at + 1;
    }
  }
  return 0;
}

}  // namespace

std::string DescribeTools(const std::vector<Tool>& tools) {
  std::string text = "# Tools\n\nThese functions can help you to answer:\n<tools>\n";
  std::set<std::string> names;
  for (const Tool& tool : tools) {
    if (tool.name.empty()) throw InputError("a tool has no name.");
    if (!names.insert(tool.name).second) throw InputError(Cat("two tools are named ", Quote(tool.name), "."));
    const Json function = {{"name", tool.name}, {"description", tool.description}, {"parameters", ParametersOf(tool)}};
    text += DumpJson({{"type", "function"}, {"function", function}}) + '\n';
  }
  return Cat(text, "</tools>\n\nTo call one, write its name and its arguments as JSON, like this:\n", kCallStart,
             "\n{\"name\": <function-name>, \"arguments\": <json-object>}\n", kCallEnd);
}

std::string MessageText(const Message& message) {
  if (message.role == Role::kTool) return Cat("<tool_response>\n", message.content, "\n</tool_response>");
  std::string text = message.content;
  for (const ToolCall& call : message.tool_calls) {
    text += Cat(text.empty() ? "" : "\n", kCallStart, CallHead(call.name), call.arguments, "}\n", kCallEnd);
  }
  return text;
}

std::string CallsGrammar(const Chat& chat, const std::string& other_schema) {
  SchemaGrammar grammar;
  std::string root = Cat(SchemaGrammar::Literal(kCallStart), ' ', CallsRule(chat, grammar));
  if (!other_schema.empty()) root += " | " + grammar.Add(other_schema);
  return grammar.Finish(root);
}

std::string GrammarInsideCall(const Chat& chat) {
  SchemaGrammar grammar;
  const std::string root = CallsRule(chat, grammar);
  return grammar.Finish(root);
}

std::optional<std::vector<ToolCall>> ParseCalls(std::string_view text, const std::vector<std::string>& tools) {
  const auto skip = [&](std::string_view tag) {
    const bool is_there = Trim(text).starts_with(tag);
    if (is_there) text = Trim(Trim(text).substr(tag.size()));
    return is_there;
  };
  std::vector<ToolCall> calls;
  while (skip(kCallStart)) {
    const std::string_view object = text.substr(0, ObjectLength(text));
    text.remove_prefix(object.size());
    try {
      const Json call = ParseJson(object, kMaxDepth);
      const std::string name = call.at("name");
      if (!skip(kCallEnd) || !call.at("arguments").is_object() || std::ranges::count(tools, name) == 0) return {};
      // The model's own spelling, so that the next turn's prompt matches what it wrote.
      const std::string head = CallHead(name).substr(1);
      const std::string_view written = object.starts_with(head) ? object.substr(head.size()) : "";
      const bool is_whole = !written.empty() && ObjectLength(written) + 1 == written.size();
      calls.push_back({name, is_whole ? std::string(written, 0, written.size() - 1) : DumpJson(call["arguments"])});
    } catch (const Json::exception&) {
      return {};
    } catch (const JsonPastLimit&) {
      return {};
    }
  }
  return text.empty() ? std::optional(calls) : std::nullopt;
}

}  // namespace kvsift
