// The replies of OpenAI's Responses protocol.
#include <ctime>

#include "server/form.h"

namespace kvsift::server {
namespace {

/// An item of the output, whose events have names that start with `stream`.
struct Item {
  Json json;
  std::string stream;
  std::string text = {};
  std::string arguments = {};  // Of a call. For a custom tool, the text is the input in them.
  InputStream input = {};

  bool is_call() const { return json.contains("call_id"); }
  bool is_custom() const { return json.contains("input"); }
  const char* call_field() const { return is_custom() ? "input" : "arguments"; }
  Json Part() const {
    if (json["type"] == "reasoning") return {{"type", "reasoning_text"}, {"text", text}};
    return {{"type", "output_text"}, {"text", text}, {"annotations", Json::array()}, {"logprobs", Json::array()}};
  }
  Json Finished() const {
    Json whole = json;
    whole["status"] = "completed";
    whole[is_call() ? call_field() : "content"] = is_call() ? Json(text) : Json::array({Part()});
    return whole;
  }
};

Item ReasoningItem() {
  return {{{"id", "rs_" + RandomId()},
           {"type", "reasoning"},
           {"status", "in_progress"},
           {"summary", Json::array()},
           {"content", Json::array()}},
          "reasoning_text"};
}

Item MessageItem() {
  return {{{"id", "msg_" + RandomId()},
           {"type", "message"},
           {"status", "in_progress"},
           {"role", "assistant"},
           {"content", Json::array()}},
          "output_text"};
}

Item CallItem(const ToolCall& call, const ToolOrigins& origins) {
  const ToolOrigin origin = origins.contains(call.name) ? origins.at(call.name) : ToolOrigin{call.name};
  Item item{{{"id", (origin.is_custom ? "ctc_" : "fc_") + RandomId()},
             {"type", origin.is_custom ? "custom_tool_call" : "function_call"},
             {"status", "in_progress"},
             {"call_id", call.id.empty() ? "call_" + RandomId() : call.id},
             {"name", origin.name},
             {origin.is_custom ? "input" : "arguments", ""}},
            origin.is_custom ? "custom_tool_call_input" : "function_call_arguments"};
  if (!origin.space.empty()) item.json["namespace"] = origin.space;
  return item;
}

class Responses final : public Form {
 public:
  Responses(const std::string& model, const Completion& completion)
      : options_(completion.options), origins_(completion.origins) {
    const Chat& chat = std::get<Chat>(completion.request.prompt);
    Json tools = Json::array();
    for (const Tool& tool : chat.tools) {
      tools.push_back({{"type", "function"},
                       {"name", tool.name},
                       {"description", tool.description},
                       {"parameters", tool.parameters.empty() ? Json() : Json::parse(tool.parameters)}});
    }
    opening_ = {{"id", "resp_" + RandomId()},
                {"object", "response"},
                {"created_at", std::time(nullptr)},
                {"status", "in_progress"},
                {"model", model},
                {"output", Json::array()},
                {"tools", std::move(tools)},
                {"tool_choice", std::array{"auto", "none", "required"}.at(static_cast<size_t>(chat.tool_choice))},
                {"parallel_tool_calls", chat.allows_several_calls},
                {"error", nullptr},
                {"incomplete_details", nullptr}};
  }

  Json Whole(const Reply& reply) const override {
    Responses streaming = *this;
    Update all{reply.text, reply, true};
    for (const ToolCall& call : reply.tool_calls) all.added.calls.push_back({all.added.calls.size(), call});
    Json last = streaming.Events(all, &reply).back();
    return WithMeasures(std::move(last["response"]), reply);
  }

  std::vector<Json> Events(const Update& update, const Reply* reply) override {
    Open();
    const Reply& progress = update.progress;
    if (options_.streams_progress && progress.timings.predicted.tokens == 0 && reply == nullptr)
      Send("in_progress", {{"response", opening_}, {"prompt_progress", ProgressOf(progress)}});
    InOrder(
        update.added, [&](const std::string& text) { Extend(ReasoningItem(), text); },
        [&](const std::string& text) { Extend(MessageItem(), text); },
        [&](const CallPart& part) { ExtendCall(part.added); });
    if (options_.streams_timings && !events_.empty()) events_.back()["timings"] = TimingsOf(progress);
    if (reply != nullptr) Finish(*reply);
    return std::exchange(events_, {});
  }

  /// Codex counts only events.
  std::vector<Json> Pings() override {
    sent_ == 0 ? Open() : Send("in_progress", {{"response", opening_}});
    return std::exchange(events_, {});
  }

  std::vector<Json> Failure(const Answer& answer) override {
    Open();
    const Json error = Json::parse(answer.body)["error"];
    Json response = opening_;
    const char* code = error.contains("n_ctx") ? "context_length_exceeded" : "server_error";
    response.update({{"status", "failed"}, {"error", {{"code", code}, {"message", error["message"]}}}});
    Send("failed", {{"response", response}, {"error", error}});
    return std::exchange(events_, {});
  }

 private:
  void Open() {
    if (sent_ > 0) return;
    for (const char* name : {"created", "in_progress"}) Send(name, {{"response", opening_}});
  }

  void Send(const std::string& name, const Json& fields) {
    events_.push_back({{"type", "response." + name}, {"sequence_number", sent_++}});
    events_.back().update(fields);
  }

  void SendOfItem(const Item& item, const std::string& name, Json fields) {
    fields.update({{"item_id", item.json["id"]}, {"output_index", begun_ - 1}});
    if (!item.is_call()) fields["content_index"] = 0;
    if (name.starts_with("output_text")) fields["logprobs"] = Json::array();
    Send(name, fields);
  }

  void Begin(Item item) {
    CloseItem();
    Send("output_item.added", {{"output_index", begun_++}, {"item", item.json}});
    if (!item.is_call()) SendOfItem(item, "content_part.added", {{"part", item.Part()}});
    open_ = std::move(item);
  }

  void Add(Item& item, const std::string& text) {
    item.text += text;
    if (!text.empty()) SendOfItem(item, item.stream + ".delta", {{"delta", text}});
  }

  void Extend(Item item, const std::string& text) {
    if (!open_ || open_->stream != item.stream) Begin(std::move(item));
    if (open_) Add(*open_, text);
  }

  void ExtendCall(const ToolCall& added) {
    if (!added.name.empty()) Begin(CallItem(added, origins_));
    if (!open_) return;
    open_->arguments += added.arguments;
    Add(*open_, open_->is_custom() ? open_->input.Add(added.arguments) : added.arguments);
  }

  void CloseItem() {
    std::optional<Item> item = std::exchange(open_, std::nullopt);
    // Codex runs any call that is done, even half of a patch.
    if (!item || (item->is_call() && !Json::accept(item->arguments))) return;
    if (item->is_custom()) {
      const std::string input = InputOfArguments(item->arguments);
      if (input.starts_with(item->text)) Add(*item, input.substr(item->text.size()));
      item->text = input;
    }
    if (item->is_call()) {
      SendOfItem(*item, item->stream + ".done", {{item->call_field(), item->text}, {"name", item->json["name"]}});
    } else {
      SendOfItem(*item, item->stream + ".done", {{"text", item->text}});
      SendOfItem(*item, "content_part.done", {{"part", item->Part()}});
    }
    Send("output_item.done", {{"output_index", begun_ - 1}, {"item", item->Finished()}});
    output_.push_back(item->Finished());
  }

  /// A reply that is cut short ends with the same event, as llama-server's does: OpenAI's own clients wait for it.
  void Finish(const Reply& reply) {
    CloseItem();
    Json response = opening_;
    const size_t made = reply.timings.predicted.tokens;
    response.update({{"status", IsCutShort(reply) ? "incomplete" : "completed"},
                     {"completed_at", std::time(nullptr)},
                     {"output", output_},
                     {"usage",
                      {{"input_tokens", reply.prompt_tokens},
                       {"input_tokens_details", {{"cached_tokens", reply.cached_tokens}}},
                       {"output_tokens", made},
                       {"output_tokens_details", {{"reasoning_tokens", 0}}},
                       {"total_tokens", reply.prompt_tokens + made}}}});
    if (IsCutShort(reply)) response["incomplete_details"] = {{"reason", "max_output_tokens"}};
    Send("completed", WithMeasures({{"response", response}}, reply));
  }

  ReplyOptions options_;
  ToolOrigins origins_;
  Json opening_;
  Json output_ = Json::array();
  std::optional<Item> open_;
  size_t begun_ = 0;
  size_t sent_ = 0;
  std::vector<Json> events_;
};

}  // namespace

std::unique_ptr<Form> ResponsesForm(const Backend& backend, const Completion& completion) {
  return std::make_unique<Responses>(backend.options.alias, completion);
}

}  // namespace kvsift::server
