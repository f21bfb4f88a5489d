#include "base/strings.h"
#include "kvsift/error.h"
#include "kvsift/schema.h"

namespace kvsift {

void RequireValidReply(const Request& request, const Reply& reply) {
  const auto require = [](const std::string& what, const std::string& schema, const std::string& value) {
    if (const std::optional<std::string> fault = SchemaFault(schema, value))
      throw Error(
          Cat(what, " does not match its strict schema: ", *fault, ". Ask again, and put that rule in the prompt."));
  };
  if (const auto* chat = std::get_if<Chat>(&request.prompt)) {
    for (const ToolCall& call : reply.tool_calls) {
      const auto tool = std::ranges::find(chat->tools, call.name, &Tool::name);
      if (tool != chat->tools.end() && tool->is_strict && !tool->parameters.empty())
        require(Cat("the model's call of ", Quote(call.name)), tool->parameters, call.arguments);
    }
  }
  // A reply that is cut short says so itself.
  const bool is_whole = reply.stop == StopReason::kEndOfText || reply.stop == StopReason::kStopString;
  if (!request.has_strict_schema || request.sampling.json_schema.empty() || !reply.tool_calls.empty() || !is_whole)
    return;
  require("the model's reply", request.sampling.json_schema, reply.text.content);
}

}  // namespace kvsift
