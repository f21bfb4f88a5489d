// OpenAI's Responses protocol.
#include <ctime>

#include "server/form.h"

namespace kvsift::server {
namespace {

void AddParts(Fields& item, const std::string& name, Message& message) {
  if (item.Required(name).is_string()) return AddText(message, item.RequiredText(name));
  for (Fields& part : item.Objects(name)) {
    const std::string type = part.RequiredText("type");
    if (type == "input_image") {
      message.images.push_back(
          {message.content.size(), Image::FromDataUrl(part.RequiredText("image_url"), part.PathOf("image_url"))});
    } else if (type == "input_text" || type == "output_text" || type == "refusal") {
      AddText(message, part.RequiredText(type == "refusal" ? type : "text"));
    } else {
      part.Fail("type",
                "must be input_text, input_image, output_text or refusal; POST /documents turns a file into text");
    }
  }
}

/// The items of one reply come one by one, and make one message.
Message& AssistantAtEnd(std::vector<Message>& messages) {
  return !messages.empty() && messages.back().role == Role::kAssistant ? messages.back()
                                                                       : messages.emplace_back(Role::kAssistant, "");
}

void AddItem(Fields& item, std::vector<Message>& messages) {
  const std::string type = item.Text("type").value_or("message");
  if (type == "message") {
    const Role role = RoleOf(item);
    // Most templates take one system prompt, and agents send instructions and a developer's message.
    const bool joins = role == Role::kSystem && messages.size() == 1 && messages[0].role == role;
    if (!joins && role != Role::kAssistant) messages.emplace_back(role, "");
    AddParts(item, "content", role == Role::kAssistant ? AssistantAtEnd(messages) : messages.back());
  } else if (type == "function_call") {
    AssistantAtEnd(messages).tool_calls.push_back(
        {item.RequiredText("name"), item.RequiredText("arguments"), item.RequiredText("call_id")});
  } else if (type == "function_call_output") {
    messages.push_back({.role = Role::kTool, .content = "", .tool_call_id = item.RequiredText("call_id")});
    AddParts(item, "output", messages.back());
  } else if (type == "reasoning") {
    for (Fields& part : item.Objects("content")) AssistantAtEnd(messages).reasoning += part.RequiredText("text");
  } else {
    item.Fail("type", "must be message, function_call, function_call_output or reasoning");
  }
}

void ReadFunctions(Fields& body, Chat& chat) {
  for (Fields& tool : body.Objects("tools")) {
    if (tool.RequiredText("type") == "function") {
      chat.tools.push_back(ToolOf(tool));
    } else {
      tool.Unknown("type");
    }
  }
  ReadToolChoice(body, chat, [](Fields& choice) { return choice.RequiredText("name"); });
}

/// An item of the output, whose events have names that start with `stream`.
struct Item {
  Json json;
  std::string stream;
  std::string text = {};

  bool is_call() const { return json["type"] == "function_call"; }
  Json Part() const {
    if (json["type"] == "reasoning") return {{"type", "reasoning_text"}, {"text", text}};
    return {{"type", "output_text"}, {"text", text}, {"annotations", Json::array()}, {"logprobs", Json::array()}};
  }
  Json Finished() const {
    Json whole = json;
    whole["status"] = "completed";
    whole[is_call() ? "arguments" : "content"] = is_call() ? Json(text) : Json::array({Part()});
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

Item CallItem(const ToolCall& call) {
  return {{{"id", "fc_" + RandomId()},
           {"type", "function_call"},
           {"status", "in_progress"},
           {"call_id", call.id.empty() ? "call_" + RandomId() : call.id},
           {"name", call.name},
           {"arguments", ""}},
          "function_call_arguments"};
}

class Responses final : public Form {
 public:
  Responses(const std::string& model, const Completion& completion) : options_(completion.options) {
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
    Json last = streaming.Events({reply.text, reply, true}, &reply).back();
    return WithMeasures(std::move(last["response"]), reply);
  }

  std::vector<Json> Events(const Update& update, const Reply* reply) override {
    if (sent_ == 0) {
      for (const char* name : {"created", "in_progress"}) Send(name, {{"response", opening_}});
    }
    const Reply& progress = update.progress;
    if (options_.streams_progress && progress.timings.predicted.tokens == 0 && reply == nullptr)
      Send("in_progress", {{"response", opening_}, {"prompt_progress", ProgressOf(progress)}});
    if (!update.added.reasoning.empty()) Extend(ReasoningItem(), update.added.reasoning);
    if (!update.added.content.empty()) Extend(MessageItem(), update.added.content);
    if (options_.streams_timings && !events_.empty()) events_.back()["timings"] = TimingsOf(progress);
    if (reply != nullptr) Finish(*reply);
    return std::exchange(events_, {});
  }

  Json Failure(const Answer& answer) override {
    const Json error = Json::parse(answer.body)["error"];
    Json response = opening_;
    const char* code = error.contains("n_ctx") ? "context_length_exceeded" : "server_error";
    response.update({{"status", "failed"}, {"error", {{"code", code}, {"message", error["message"]}}}});
    Send("failed", {{"response", response}, {"error", error}});
    return events_.back();
  }

 private:
  void Send(const std::string& name, const Json& fields) {
    events_.push_back({{"type", "response." + name}, {"sequence_number", sent_++}});
    events_.back().update(fields);
  }

  void SendOfItem(const Item& item, const std::string& name, Json fields) {
    fields.update({{"item_id", item.json["id"]}, {"output_index", output_.size()}});
    if (!item.is_call()) fields["content_index"] = 0;
    if (name.starts_with("output_text")) fields["logprobs"] = Json::array();
    Send(name, fields);
  }

  void Extend(Item item, const std::string& text) {
    if (!open_ || open_->stream != item.stream || item.is_call()) {
      CloseItem();
      Send("output_item.added", {{"output_index", output_.size()}, {"item", item.json}});
      if (!item.is_call()) SendOfItem(item, "content_part.added", {{"part", item.Part()}});
      open_ = std::move(item);
    }
    open_->text += text;
    SendOfItem(*open_, open_->stream + ".delta", {{"delta", text}});
  }

  void CloseItem() {
    const std::optional<Item> item = std::exchange(open_, std::nullopt);
    if (!item) return;
    if (item->is_call()) {
      SendOfItem(*item, item->stream + ".done", {{"arguments", item->text}, {"name", item->json["name"]}});
    } else {
      SendOfItem(*item, item->stream + ".done", {{"text", item->text}});
      SendOfItem(*item, "content_part.done", {{"part", item->Part()}});
    }
    Send("output_item.done", {{"output_index", output_.size()}, {"item", item->Finished()}});
    output_.push_back(item->Finished());
  }

  /// A reply that is cut short ends with the same event, as llama-server's does: OpenAI's own clients wait for it.
  void Finish(const Reply& reply) {
    for (const ToolCall& call : reply.tool_calls) Extend(CallItem(call), call.arguments);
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
  Json opening_;
  Json output_ = Json::array();
  std::optional<Item> open_;
  size_t sent_ = 0;
  std::vector<Json> events_;
};

}  // namespace

Chat ReadResponses(Fields& body) {
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (const Json* given = body.Find(name); given != nullptr && *given != Json(""))
      body.Fail(name,
                "is not supported, since no response is stored. Send the whole conversation, whose cache is reused");
  }
  Chat chat;
  if (const std::optional<std::string> instructions = body.Text("instructions"))
    chat.messages.push_back({Role::kSystem, *instructions});
  if (body.Required("input").is_string()) {
    chat.messages.push_back({Role::kUser, body.RequiredText("input")});
  } else {
    for (Fields& item : body.Objects("input")) AddItem(item, chat.messages);
  }
  ReadFunctions(body, chat);
  return chat;
}

void ReadResponsesSettings(Fields& body, Request& request) {
  std::string& effort = std::get<Chat>(request.prompt).reasoning_effort;
  if (std::optional<Fields> reasoning = body.Object("reasoning")) effort = reasoning->Text("effort").value_or(effort);
  std::optional<Fields> text = body.Object("text");
  if (std::optional<Fields> format = text ? text->Object("format") : std::nullopt) {
    format->Allow({"name", "description"});
    if (const std::optional<Schema> schema = SchemaOfFormat(*format)) SetSchema(request, *schema);
  }
}

std::unique_ptr<Form> ResponsesForm(const Backend& backend, const Completion& completion) {
  return std::make_unique<Responses>(backend.options.alias, completion);
}

}  // namespace kvsift::server
