// Anthropic's Messages protocol.
#include "server/form.h"

namespace kvsift::server {
namespace {

/// Claude Code starts its system prompt with a stamp that changes each time, and so would spoil all reuse.
std::string WithSteadyStamp(std::string text) {
  constexpr std::string_view kStamp = "cch=";
  constexpr size_t kDigits = 5;
  const size_t at = text.starts_with("x-anthropic-billing-header:") ? text.find(kStamp) : std::string::npos;
  if (at != std::string::npos && text.find(';', at) == at + kStamp.size() + kDigits)
    text.replace(at + kStamp.size(), kDigits, kDigits, 'f');
  return text;
}

void AddBlock(Fields& block, const std::string& type, Message& message) {
  if (type == "text") return AddText(message, block.RequiredText("text"));
  if (type == "tool_reference") return AddText(message, block.RequiredText("tool_name"));
  if (type != "image" && type != "document") return block.Unknown("type");
  Fields source = block.RequiredObject("source");
  const std::string kind = source.RequiredText("type");
  if (type == "document" && kind == "text") return AddText(message, source.RequiredText("data"));
  if (type == "document") source.Fail("type", "must be text; POST /documents turns other files into that");
  const std::string url = kind == "base64" ? "data:" + source.Text("media_type").value_or("image/jpeg") + ";base64," +
                                                 source.RequiredText("data")
                                           : source.RequiredText("url");
  message.images.push_back({message.content.size(), Image::FromDataUrl(url, block.PathOf("source"))});
}

Message ResultOf(Fields& block) {
  Message result{.role = Role::kTool, .content = "", .tool_call_id = block.RequiredText("tool_use_id")};
  if (const Json* content = block.Find("content"); content != nullptr && content->is_string()) {
    result.content = *content;
  } else {
    for (Fields& part : block.Objects("content")) AddBlock(part, part.RequiredText("type"), result);
  }
  return result;
}

/// The results of tools come as a user's blocks, and go before that user's own words.
void AddTurn(Fields& turn, std::vector<Message>& messages) {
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
      messages.push_back(ResultOf(block));
    } else if (type != "redacted_thinking") {
      AddBlock(block, type, message);
    }
  }
  if (messages.size() == before || !message.content.empty() || !message.images.empty())
    messages.push_back(std::move(message));
}

void ReadOfferedTools(Fields& body, Chat& chat) {
  for (Fields& tool : body.Objects("tools")) {
    // One without a schema runs on Anthropic's own servers.
    if (const Json* schema = tool.Find("input_schema")) {
      chat.tools.push_back({tool.RequiredText("name"), tool.Text("description").value_or(""), apps::Dump(*schema),
                            tool.Flag("strict").value_or(false)});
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

Json UsageOfMessage(const Reply& reply) {
  return {{"input_tokens", reply.prompt_tokens - reply.cached_tokens},
          {"cache_read_input_tokens", reply.cached_tokens},
          {"output_tokens", reply.timings.predicted.tokens}};
}

Json EndOfMessage(const Reply& reply) {
  const bool is_stopped = reply.stop == StopReason::kStopString && !reply.stop_string.empty();
  const char* reason = is_stopped ? "stop_sequence" : "end_turn";
  if (!reply.tool_calls.empty()) reason = "tool_use";
  return {{"stop_reason", IsCutShort(reply) ? "max_tokens" : reason},
          {"stop_sequence", is_stopped ? Json(reply.stop_string) : Json()}};
}

Json WithCache(Json json, const Reply& reply) {
  json["kv_cache"] = CacheOf(reply);
  json["kv_cache"].update(apps::ToJson(reply.timings.drafts));
  return json;
}

Json ThinkingBlock(const std::string& text) { return {{"type", "thinking"}, {"thinking", text}, {"signature", ""}}; }

Json TextBlock(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

Json UseBlock(const ToolCall& call, bool has_input) {
  const Json input = Json::parse(call.arguments, nullptr, false);
  return {{"type", "tool_use"},
          {"id", call.id.empty() ? "toolu_" + RandomId() : call.id},
          {"name", call.name},
          {"input", has_input && input.is_object() ? input : Json::object()}};
}

class Messages final : public Form {
 public:
  explicit Messages(std::string model) : model_(std::move(model)) {}

  Json Whole(const Reply& reply) const override {
    Json message = Opening(reply);
    if (!reply.text.reasoning.empty()) message["content"].push_back(ThinkingBlock(reply.text.reasoning));
    if (!reply.text.content.empty()) message["content"].push_back(TextBlock(reply.text.content));
    for (const ToolCall& call : reply.tool_calls) message["content"].push_back(UseBlock(call, true));
    message.update(EndOfMessage(reply));
    return WithCache(std::move(message), reply);
  }

  std::vector<Json> Events(const Update& update, const Reply* reply) override {
    if (!std::exchange(has_opened_, true)) {
      events_.push_back({{"type", "message_start"}, {"message", Opening(update.progress)}});
      events_.back()["message"]["usage"]["output_tokens"] = 0;
    }
    const ReplyText& added = update.added;
    if (!added.reasoning.empty())
      Extend(ThinkingBlock(""), {{"type", "thinking_delta"}, {"thinking", added.reasoning}});
    if (!added.content.empty()) Extend(TextBlock(""), {{"type", "text_delta"}, {"text", added.content}});
    if (reply == nullptr) return std::exchange(events_, {});
    for (const ToolCall& call : reply->tool_calls) {
      CloseBlock();
      Extend(UseBlock(call, false), {{"type", "input_json_delta"}, {"partial_json", call.arguments}});
    }
    CloseBlock();
    events_.push_back(WithCache(
        {{"type", "message_delta"}, {"delta", EndOfMessage(*reply)}, {"usage", UsageOfMessage(*reply)}}, *reply));
    events_.push_back({{"type", "message_stop"}});
    return std::exchange(events_, {});
  }

  Json Failure(const Answer& error) override { return Json::parse(AsMessagesError(error).body); }

 private:
  Json Opening(const Reply& reply) const {
    return {{"id", id_},       {"type", "message"},      {"role", "assistant"},      {"content", Json::array()},
            {"model", model_}, {"stop_reason", nullptr}, {"stop_sequence", nullptr}, {"usage", UsageOfMessage(reply)}};
  }

  void AddDelta(const Json& delta) {
    events_.push_back({{"type", "content_block_delta"}, {"index", blocks_}, {"delta", delta}});
  }

  void Extend(const Json& block, const Json& delta) {
    if (block["type"] != open_) {
      CloseBlock();
      open_ = block["type"];
      events_.push_back({{"type", "content_block_start"}, {"index", blocks_}, {"content_block", block}});
    }
    AddDelta(delta);
  }

  void CloseBlock() {
    if (open_ == "thinking") AddDelta({{"type", "signature_delta"}, {"signature", ""}});
    if (!std::exchange(open_, "").empty()) events_.push_back({{"type", "content_block_stop"}, {"index", blocks_++}});
  }

  std::string model_;
  std::string id_ = "msg_" + RandomId();
  bool has_opened_ = false;
  std::string open_;  // The type of the block under way.
  size_t blocks_ = 0;
  std::vector<Json> events_;
};

}  // namespace

Chat ReadMessages(Fields& body) {
  Chat chat;
  if (const Json* system = body.Find("system")) {
    std::string text = system->is_string() ? WithSteadyStamp(*system) : "";
    for (Fields& block : system->is_string() ? std::vector<Fields>() : body.Objects("system"))
      text += WithSteadyStamp(block.RequiredText("text"));
    chat.messages.push_back({Role::kSystem, text});
  }
  body.Required("messages");
  for (Fields& turn : body.Objects("messages")) AddTurn(turn, chat.messages);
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

std::unique_ptr<Form> MessagesForm(const Backend& backend) { return std::make_unique<Messages>(backend.options.alias); }

Answer AsMessagesError(Answer answer) {
  static const std::map<int, const char*> types = {
      {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
      {413, "request_too_large"},    {500, "api_error"},        {503, "overloaded_error"}};
  Json error = Json::parse(answer.body)["error"];
  // Anthropic's clients shorten a conversation when they see these words.
  if (error.contains("n_prompt_tokens"))
    error["message"] =
        "prompt is too long: " + error["n_prompt_tokens"].dump() + " tokens > " + error["n_ctx"].dump() + " maximum";
  error["type"] = types.contains(answer.status) ? types.at(answer.status) : "invalid_request_error";
  answer.body = apps::Dump({{"type", "error"}, {"error", error}});
  return answer;
}

}  // namespace kvsift::server
