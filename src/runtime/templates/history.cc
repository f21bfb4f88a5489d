#include "runtime/templates/history.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "base/json.h"
#include "base/strings.h"

namespace kvsift {
namespace {

constexpr size_t kMaxCallDepth = 128;
/// Mistral's templates take no other length.
constexpr size_t kShortIdSize = 9;

/// Claude Code starts its system prompt with fields that change from one request to the next.
void DropBillingStamp(Message& system) {
  constexpr std::string_view kStamp = "x-anthropic-billing-header:";
  const std::string& text = system.content;
  if (!text.starts_with(kStamp)) return;
  size_t end = kStamp.size();
  while (true) {
    const size_t name = text.find_first_not_of(' ', end);
    const size_t stop = text.find_first_of("; \n", name);
    if (stop == std::string::npos || text[stop] != ';' || text.find('=', name) > stop) break;
    end = stop + 1;
  }
  end = std::min(text.find_first_not_of(kWhiteSpace, end), text.size());
  system.content.erase(0, end);
  std::erase_if(system.joints, [&](size_t joint) { return joint < end; });
  for (size_t& joint : system.joints) joint -= end;
}

/// Templates take only an object, and the model should still see what it wrote.
std::string AsObject(const std::string& arguments) {
  if (Trim(arguments).empty()) return "{}";
  try {
    if (ParseJson(arguments, kMaxCallDepth).is_object()) return arguments;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): it is wrapped below.
  } catch (const JsonPastLimit&) {    // NOLINT(bugprone-empty-catch): likewise.
  }
  return DumpJson({{"invalid_arguments", arguments}});
}

void MendCalls(Message& message, const Tolerance& tolerance) {
  const auto mend_id = [&](std::string& id) {
    if (!tolerance.any_call_id && id.size() != kShortIdSize) id = Sha256(id).substr(0, kShortIdSize);
  };
  for (ToolCall& call : message.tool_calls) {
    call.arguments = AsObject(call.arguments);
    mend_id(call.id);
  }
  if (message.role == Role::kTool) mend_id(message.tool_call_id);
}

/// `tools` are sorted.
void MendFoundTools(Message& message, const std::vector<Tool>& tools, const Tolerance& tolerance) {
  std::erase_if(message.found_tools, [&](const std::string& name) {
    if (tolerance.found_tools && std::ranges::binary_search(tools, name, {}, &Tool::name)) return false;
    message.content += (message.content.empty() ? "" : "\n") + name;
    return true;
  });
}

void Append(Message& to, const Message& more) {
  if (!to.content.empty() && !more.content.empty()) to.content += "\n\n";
  const size_t start = to.content.size();
  to.content += more.content;
  for (const size_t joint : more.joints) to.joints.push_back(start + joint);
  for (const auto& [offset, image] : more.images) to.images.push_back({start + offset, image});
  to.tool_calls.insert(to.tool_calls.end(), more.tool_calls.begin(), more.tool_calls.end());
}

/// Gives the message a role that the template takes after `last`. Returns whether it must become a part of that.
bool Recast(Message& message, const Message& last, const Tolerance& tolerance) {
  const bool follows_result = last.role == Role::kTool && tolerance.results;
  if (message.role == Role::kSystem) {
    if (tolerance.late_system || last.role == Role::kSystem) return !tolerance.late_system;
    message = {Role::kUser, Cat("<system>\n", Trim(message.content), "\n</system>")};
    // A turn of its own would end a loop of calls, after which many templates drop the thoughts in it.
    return last.role == Role::kUser || follows_result;
  }
  if (message.role == Role::kTool) {
    if (tolerance.result_without_call || last.role == Role::kTool || !last.tool_calls.empty()) return false;
    message.role = Role::kUser;
  }
  if (message.role == Role::kUser && follows_result) return !tolerance.user_after_result;
  return message.role == last.role && !tolerance.repeated_role;
}

}  // namespace

Tolerance Tolerance::Of(const std::function<std::string(const Chat&)>& render) {
  const auto keeps = [&](const Chat& chat, std::string_view first, std::string_view second) {
    try {
      const std::string text = render(chat);
      return text.find(second, text.find(first)) != std::string::npos;
    } catch (const std::exception&) {
      return false;
    }
  };
  const Message start{Role::kSystem, "Start"};
  const Message first{Role::kUser, "Alpha"};
  const Message late{Role::kSystem, "Omega"};
  const auto loop = [&](const std::string& id, std::vector<std::string> found) {
    return Chat{{first,
                 {Role::kAssistant, "", {{"search", "{}", id}}},
                 {.role = Role::kTool, .content = "Omega", .tool_call_id = id, .found_tools = std::move(found)}},
                {{"search", "Finds.", R"({"type": "object", "properties": {}})"},
                 {.name = "late", .description = "Hidden", .parameters = "{}", .is_deferred = true}}};
  };
  const std::string id(kShortIdSize, 'a');
  const bool results = keeps(loop(id, {}), "Alpha", "Omega");
  Chat interrupted = loop(id, {});
  interrupted.messages.push_back({Role::kUser, "Beta"});
  Chat orphaned = loop(id, {});
  orphaned.messages[1] = {Role::kAssistant, "Beta"};
  return {.late_system = keeps({{start, first, late}}, "Alpha", "Omega") &&
                         keeps({{start, first, {Role::kAssistant, "Beta"}, late, first}}, "Beta", "Omega"),
          .repeated_role = keeps({{first, {Role::kUser, "Omega"}}}, "Alpha", "Omega"),
          .results = results,
          .user_after_result = keeps(interrupted, "Omega", "Beta"),
          .result_without_call = !results || keeps(orphaned, "Beta", "Omega"),
          .any_call_id = keeps(loop(id + id, {}), "Alpha", "Omega") || !results,
          .found_tools = keeps(loop(id, {"late"}), "Omega", "Hidden") && !keeps(loop(id, {}), "Omega", "Hidden")};
}

Chat Mended(Chat chat, const Tolerance& tolerance) {
  std::ranges::sort(chat.tools, {}, &Tool::name);
  std::vector<Message>& messages = chat.messages;
  if (messages[0].role == Role::kSystem) DropBillingStamp(messages[0]);
  for (Message& message : std::exchange(messages, {})) {
    MendCalls(message, tolerance);
    MendFoundTools(message, chat.tools, tolerance);
    const bool joins = !messages.empty() && Recast(message, messages.back(), tolerance);
    joins ? Append(messages.back(), message) : messages.push_back(std::move(message));
  }
  return chat;
}

}  // namespace kvsift
