// The replies of Anthropic's Messages protocol.
#include "server/form.h"

namespace kvsift::server {
namespace {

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
    InOrder(
        update.added,
        [&](const std::string& text) { Extend(ThinkingBlock(""), {{"type", "thinking_delta"}, {"thinking", text}}); },
        [&](const std::string& text) { Extend(TextBlock(""), {{"type", "text_delta"}, {"text", text}}); },
        [&](const CallPart& part) {
          if (!part.added.name.empty()) CloseBlock();
          Extend(UseBlock(part.added, false), {{"type", "input_json_delta"}, {"partial_json", part.added.arguments}});
        });
    if (reply == nullptr) return std::exchange(events_, {});
    CloseBlock();
    events_.push_back(WithCache(
        {{"type", "message_delta"}, {"delta", EndOfMessage(*reply)}, {"usage", UsageOfMessage(*reply)}}, *reply));
    events_.push_back({{"type", "message_stop"}});
    return std::exchange(events_, {});
  }

  std::vector<Json> Pings() override { return {Json{{"type", "ping"}}}; }

  std::vector<Json> Failure(const Answer& error) override {
    return std::vector(1, Json::parse(AsMessagesError(error).body));
  }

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
