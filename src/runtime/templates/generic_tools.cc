#include "runtime/templates/generic_tools.h"

#include "base/json.h"
#include "base/strings.h"
#include "json-schema-to-grammar.h"

namespace kvsift {

const char* const kGenericTemplate = R"(
{%- if tools %}{{ '<|im_start|>system\n' + (tools | tojson) + '<|im_end|>\n' }}{% endif %}
{%- for message in messages %}{{ '<|im_start|>' + message.role + '\n' }}
  {%- if message.reasoning_content %}{{ '<think>\n' + message.reasoning_content + '\n</think>\n\n' }}{% endif %}
  {{- message.content or '' }}
  {%- for call in message.tool_calls or [] %}
    {%- if message.content or not loop.first %}{{ '\n' }}{% endif %}
    {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
    {{- (call.function.arguments | tojson) + '}\n</tool_call>' }}
  {%- endfor %}{{ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";

std::string DescribeTools(const std::vector<Tool>& tools) {
  std::string text = "# Tools\n\nThese functions can help you to answer:\n<tools>\n";
  for (const Tool& tool : tools) {
    const Json parameters = Json::parse(tool.parameters.empty() ? kNoParameters : tool.parameters);
    const Json function = {{"name", tool.name}, {"description", tool.description}, {"parameters", parameters}};
    text += DumpJson({{"type", "function"}, {"function", function}}) + '\n';
  }
  return text +
         "</tools>\n\nTo call one, write its name and its arguments as JSON, like this:\n"
         "<tool_call>\n{\"name\": <function-name>, \"arguments\": <json-object>}\n</tool_call>";
}

std::string GrammarOfCalls(const Chat& chat, const std::string& schema) {
  return build_grammar([&](const common_grammar_builder& grammar) {
    const auto add = [&](const std::string& name, const std::string& text) {
      return grammar.add_schema(name, *common_chat_schema_from_json(common_json::parse(text)).root);
    };
    std::vector<std::string> calls;
    calls.reserve(chat.tools.size());
    for (const Tool& tool : chat.tools) {
      calls.push_back(
          Cat(gbnf_format_literal(Cat("<tool_call>\n{\"name\": ", DumpJson(tool.name), ", \"arguments\": ")), ' ',
              add(Cat("tool", calls.size()), tool.parameters), R"( "}\n</tool_call>")"));
    }
    const std::string call = grammar.add_rule("call", Join(calls, " | "));
    grammar.add_rule("root", Cat(call, chat.allows_several_calls ? Cat(R"( ("\n" )", call, ")*") : "",
                                 schema.empty() ? "" : " | " + add("answer", schema)));
  });
}

Chat WithToolsSpelt(const Chat& chat) {
  Chat spelt{.opens_reply = chat.opens_reply, .template_arguments = chat.template_arguments};
  std::vector<Message>& turns = spelt.messages;
  if (!chat.tools.empty() && chat.messages.front().role != Role::kSystem) turns.push_back({Role::kSystem, ""});
  Role previous = Role::kSystem;
  for (const Message& message : chat.messages) {
    if (message.role == Role::kTool) {
      if (previous != Role::kTool) turns.push_back({Role::kUser, ""});
      std::string& text = turns.back().content += previous == Role::kTool ? "\n<tool_response>\n" : "<tool_response>\n";
      for (const auto& [offset, image] : message.images) turns.back().images.push_back({text.size() + offset, image});
      text += message.content + "\n</tool_response>";
    } else {
      Message& turn = turns.emplace_back(message);
      for (const ToolCall& call : std::exchange(turn.tool_calls, {})) {
        turn.content += Cat(turn.content.empty() ? "" : "\n", "<tool_call>\n{\"name\": ", DumpJson(call.name),
                            ", \"arguments\": ", call.arguments, "}\n</tool_call>");
      }
    }
    previous = message.role;
  }
  if (!chat.tools.empty())
    turns[0].content += (Trim(turns[0].content).empty() ? "" : "\n\n") + DescribeTools(chat.tools);
  return spelt;
}

}  // namespace kvsift
