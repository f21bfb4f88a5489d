// OpenAI's chat and text completions and llama-server's own, in the fields that llama-server gives them.
#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <utility>

#include "server/form.h"

namespace kvsift::server {
namespace {

Json TokenJson(const WeighedToken& token, bool is_plain) {
  return {{"id", token.token},
          {"token", token.bytes},
          {"bytes", std::vector<uint8_t>(token.bytes.begin(), token.bytes.end())},
          {is_plain ? "prob" : "logprob", is_plain ? std::exp(token.log_probability) : token.log_probability}};
}

Json Probabilities(std::span<const DrawnToken> tokens, bool are_plain) {
  Json list = Json::array();
  for (const DrawnToken& token : tokens) {
    Json& others = list.emplace_back(TokenJson(token.drawn, are_plain))[are_plain ? "top_probs" : "top_logprobs"] =
        Json::array();
    for (const WeighedToken& other : token.alternatives) others.push_back(TokenJson(other, are_plain));
  }
  return list;
}

Json Ids(std::span<const DrawnToken> tokens) {
  Json ids = Json::array();
  for (const DrawnToken& token : tokens) ids.push_back(token.drawn.token);
  return ids;
}

Json UsageOf(const Reply& reply) {
  return {{"completion_tokens", reply.timings.predicted.tokens},
          {"prompt_tokens", reply.prompt_tokens},
          {"total_tokens", reply.prompt_tokens + reply.timings.predicted.tokens},
          {"prompt_tokens_details", {{"cached_tokens", reply.cached_tokens}}}};
}

const char* FinishReason(const Reply& reply) {
  if (IsCutShort(reply)) return "length";
  return reply.tool_calls.empty() ? "stop" : "tool_calls";
}

Json CallJson(const ToolCall& call) {
  return {{"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}},
          {"id", call.id.empty() ? RandomId() : call.id}};
}

Json PartJson(const CallPart& part) {
  Json json =
      part.added.name.empty() ? Json{{"function", {{"arguments", part.added.arguments}}}} : CallJson(part.added);
  json["index"] = part.index;
  return json;
}

/// A name may be a path with slashes.
Json OnlyFields(const Json& reply, std::span<const std::string> names) {
  Json kept = Json::object();
  for (const std::string& name : names) {
    if (name.find('~') == std::string::npos && reply.contains(Json::json_pointer('/' + name)))
      kept[name] = reply[Json::json_pointer('/' + name)];
  }
  return kept;
}

class ReplyForm final : public Form {
 public:
  ReplyForm(const Backend& backend, const Completion& completion, const Request& request, size_t index, std::string id);

  Json Whole(const Reply& reply) const override;
  std::vector<Json> Events(const Update& update, const Reply* reply) override;

 private:
  Json Envelope(Json choices, bool is_chunk) const;
  Json Chunk(const ReplyText& added, const Reply& progress) const;
  Json Native(const Reply& reply, bool is_chunk) const;
  Json Choice(Json content, const Json& finish, std::span<const DrawnToken> tokens, bool is_chunk) const;
  std::vector<Json> Ending(const Reply& reply) const;

  Dialect dialect_;
  size_t index_;
  bool is_after_sampling_;
  bool has_probabilities_;
  ReplyOptions options_;
  Json settings_;
  std::string prompt_;
  std::string model_;
  std::string id_;
  int64_t created_;
  bool has_opened_ = false;
  std::optional<size_t> reported_;  // The prompt's tokens that had been read by the last event.
  std::vector<DrawnToken> unsent_;  // Their text is held back.
};

ReplyForm::ReplyForm(const Backend& backend, const Completion& completion, const Request& request, size_t index,
                     std::string id)
    : dialect_(completion.dialect),
      index_(index),
      is_after_sampling_(request.weighs_after_sampling),
      has_probabilities_(completion.request.alternatives.has_value()),
      options_(completion.options),
      model_(backend.options.alias),
      id_(std::move(id)),
      created_(std::time(nullptr)) {
  if (dialect_ != Dialect::kNative && !options_.is_verbose) return;
  settings_ = SettingsOf(completion);
  if (dialect_ == Dialect::kChat) {
    prompt_ = backend.service.PromptFor(request);
    return;
  }
  const auto* tokens = std::get_if<std::vector<Token>>(&request.prompt);
  prompt_ = tokens != nullptr ? backend.model.Detokenize(*tokens) : std::get<std::string>(request.prompt);
}

Json ReplyForm::Envelope(Json choices, bool is_chunk) const {
  const char* chat_object = is_chunk ? "chat.completion.chunk" : "chat.completion";
  return {{"choices", std::move(choices)},
          {"created", created_},
          {"id", id_},
          {"model", model_},
          {"system_fingerprint", kBuildName},
          {"object", dialect_ == Dialect::kChat ? chat_object : "text_completion"}};
}

Json ReplyForm::Choice(Json content, const Json& finish, std::span<const DrawnToken> tokens, bool is_chunk) const {
  const char* chat_name = is_chunk ? "delta" : "message";
  Json choice = {{"finish_reason", finish}, {"index", index_}};
  choice[dialect_ == Dialect::kChat ? chat_name : "text"] = std::move(content);
  if (dialect_ == Dialect::kText) choice["logprobs"] = nullptr;
  if (has_probabilities_ && !tokens.empty())
    choice["logprobs"] = {{"content", Probabilities(tokens, is_after_sampling_)}};
  return Envelope(Json::array({std::move(choice)}), is_chunk);
}

Json ReplyForm::Native(const Reply& reply, bool is_chunk) const {
  Json json = {{"index", index_},
               {"content", is_chunk ? "" : reply.text.content},
               {"tokens", options_.returns_tokens && !is_chunk ? Ids(reply.text.tokens) : Json::array()},
               {"id_slot", reply.slot},
               {"stop", true},
               {"model", model_},
               {"tokens_predicted", reply.timings.predicted.tokens},
               {"tokens_evaluated", reply.prompt_tokens},
               {"generation_settings", settings_},
               {"prompt", prompt_},
               {"has_new_line", reply.text.content.find('\n') != std::string::npos},
               {"truncated", reply.stop == StopReason::kContextFull},
               {"stop_type", std::array{"eos", "limit", "limit", "word"}.at(static_cast<size_t>(reply.stop))},
               {"stopping_word", reply.stop_string},
               {"tokens_cached", reply.cache.tokens_seen}};
  if (has_probabilities_ && !is_chunk)
    json["completion_probabilities"] = Probabilities(reply.text.tokens, is_after_sampling_);
  json = WithMeasures(std::move(json), reply);
  return options_.fields.empty() ? json : OnlyFields(json, options_.fields);
}

Json ReplyForm::Whole(const Reply& reply) const {
  if (dialect_ == Dialect::kNative) return Native(reply, false);
  Json content = reply.text.content;
  if (dialect_ == Dialect::kChat) {
    content = {{"role", "assistant"}, {"content", reply.text.content}};
    if (!reply.text.reasoning.empty()) content["reasoning_content"] = reply.text.reasoning;
    for (const ToolCall& call : reply.tool_calls) content["tool_calls"].push_back(CallJson(call));
  }
  Json json = Choice(std::move(content), FinishReason(reply), reply.text.tokens, false);
  json["usage"] = UsageOf(reply);
  if (options_.is_verbose) json["__verbose"] = Native(reply, false);
  return WithMeasures(std::move(json), reply);
}

Json ReplyForm::Chunk(const ReplyText& added, const Reply& progress) const {
  if (dialect_ == Dialect::kText) return Choice(added.content, nullptr, added.tokens, true);
  if (dialect_ == Dialect::kChat) {
    Json delta = Json::object();
    if (!added.reasoning.empty()) delta["reasoning_content"] = added.reasoning;
    if (!added.content.empty()) delta["content"] = added.content;
    for (const CallPart& part : added.calls) delta["tool_calls"].push_back(PartJson(part));
    return Choice(std::move(delta), nullptr, added.tokens, true);
  }
  Json json = {{"index", index_},
               {"content", added.content},
               {"tokens", Ids(added.tokens)},
               {"stop", false},
               {"id_slot", progress.slot},
               {"tokens_predicted", progress.timings.predicted.tokens},
               {"tokens_evaluated", progress.prompt_tokens}};
  if (has_probabilities_) json["completion_probabilities"] = Probabilities(added.tokens, is_after_sampling_);
  return json;
}

std::vector<Json> ReplyForm::Ending(const Reply& reply) const {
  if (dialect_ == Dialect::kNative) return {Native(reply, true)};
  std::vector<Json> events;
  const bool is_chat = dialect_ == Dialect::kChat;
  events.push_back(Choice(is_chat ? Json::object() : Json(""), FinishReason(reply), {}, true));
  if (is_chat && options_.streams_usage) events.push_back(Envelope(Json::array(), true));
  if (!is_chat || options_.streams_usage) events.back()["usage"] = UsageOf(reply);
  events.back() = WithMeasures(std::move(events.back()), reply);
  return events;
}

std::vector<Json> ReplyForm::Events(const Update& update, const Reply* reply) {
  const Reply& progress = update.progress;
  std::vector<Json> events;
  if (dialect_ == Dialect::kChat && !std::exchange(has_opened_, true)) {
    events.push_back(Choice({{"role", "assistant"}, {"content", nullptr}}, nullptr, {}, true));
  }
  if (options_.streams_progress && progress.timings.predicted.tokens == 0 && reply == nullptr &&
      std::exchange(reported_, progress.timings.prompt.tokens) != progress.timings.prompt.tokens) {
    events.push_back(Chunk({}, progress));
    events.back()["prompt_progress"] = ProgressOf(progress);
    if (options_.streams_timings) events.back()["timings"] = TimingsOf(progress);
  }
  std::ranges::copy(update.added.tokens, std::back_inserter(unsent_));
  const bool owes_tokens = reply != nullptr && !unsent_.empty() && (has_probabilities_ || dialect_ == Dialect::kNative);
  if (!update.added.content.empty() || !update.added.reasoning.empty() || !update.added.calls.empty() || owes_tokens) {
    events.push_back(Chunk(
        {update.added.content, update.added.reasoning, std::exchange(unsent_, {}), update.added.calls}, progress));
    if (options_.streams_timings) events.back()["timings"] = TimingsOf(progress);
  }
  if (reply != nullptr) std::ranges::move(Ending(*reply), std::back_inserter(events));
  return events;
}

}  // namespace

std::unique_ptr<Form> CompletionForm(const Backend& backend, const Completion& completion, const Request& request,
                                     size_t index, const std::string& id) {
  return std::make_unique<ReplyForm>(backend, completion, request, index, id);
}

}  // namespace kvsift::server
