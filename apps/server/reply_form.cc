#include "server/reply_form.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <random>
#include <utility>

namespace kvsift::server {
namespace {

std::string RandomId() {
  constexpr std::string_view kLetters = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id(32, ' ');
  for (char& letter : id) letter = kLetters[random() % kLetters.size()];
  return id;
}

Json TokenJson(const WeighedToken& token) {
  return {{"id", token.token},
          {"token", token.bytes},
          {"bytes", std::vector<uint8_t>(token.bytes.begin(), token.bytes.end())},
          {"logprob", token.log_probability}};
}

Json Probabilities(std::span<const DrawnToken> tokens) {
  Json list = Json::array();
  for (const DrawnToken& token : tokens) {
    Json& others = list.emplace_back(TokenJson(token.drawn))["top_logprobs"] = Json::array();
    for (const WeighedToken& other : token.alternatives) others.push_back(TokenJson(other));
  }
  return list;
}

Json Ids(std::span<const DrawnToken> tokens) {
  Json ids = Json::array();
  for (const DrawnToken& token : tokens) ids.push_back(token.drawn.token);
  return ids;
}

Json TimingsOf(const Reply& reply) {
  const auto per_token = [](const Rate& rate) { return rate.tokens > 0 ? 1000 * rate.seconds / rate.tokens : 0; };
  Json timings = {{"cache_n", reply.cached_tokens}};
  timings.update(apps::ToJson(reply.timings));
  timings["prompt_per_token_ms"] = per_token(reply.timings.prompt);
  timings["predicted_per_token_ms"] = per_token(reply.timings.predicted);
  return timings;
}

Json UsageOf(const Reply& reply) {
  return {{"completion_tokens", reply.timings.predicted.tokens},
          {"prompt_tokens", reply.prompt_tokens},
          {"total_tokens", reply.prompt_tokens + reply.timings.predicted.tokens},
          {"prompt_tokens_details", {{"cached_tokens", reply.cached_tokens}}}};
}

Json WithMeasures(Json json, const Reply& reply) {
  json["timings"] = TimingsOf(reply);
  json["kv_cache"] = apps::ToJson(reply.cache);
  json["kv_cache"]["pinned"] = reply.pinned_tokens;
  return json;
}

bool IsCutShort(const Reply& reply) {
  return reply.stop == StopReason::kTokenLimit || reply.stop == StopReason::kContextFull;
}

const char* FinishReason(const Reply& reply) {
  if (IsCutShort(reply)) return "length";
  return reply.tool_calls.empty() ? "stop" : "tool_calls";
}

Json CallsOf(const Reply& reply, bool is_chunk) {
  Json calls = Json::array();
  for (const ToolCall& call : reply.tool_calls) {
    calls.push_back({{"type", "function"},
                     {"function", {{"name", call.name}, {"arguments", call.arguments}}},
                     {"id", call.id.empty() ? RandomId() : call.id}});
    if (is_chunk) calls.back()["index"] = calls.size() - 1;
  }
  return calls;
}

}  // namespace

ReplyForm::ReplyForm(const Backend& backend, const Completion& completion)
    : dialect_(completion.dialect),
      has_probabilities_(completion.request.alternatives.has_value()),
      options_(completion.options),
      model_(backend.options.alias),
      id_("chatcmpl-" + RandomId()),
      created_(std::time(nullptr)) {
  if (dialect_ != Dialect::kNative) return;
  settings_ = SettingsOf(completion);
  const auto* tokens = std::get_if<std::vector<Token>>(&completion.request.prompt);
  prompt_ = tokens != nullptr ? backend.model.Detokenize(*tokens) : std::get<std::string>(completion.request.prompt);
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
  Json choice = {{"finish_reason", finish}, {"index", 0}};
  choice[dialect_ == Dialect::kChat ? chat_name : "text"] = std::move(content);
  if (dialect_ == Dialect::kText) choice["logprobs"] = nullptr;
  if (has_probabilities_ && !tokens.empty()) choice["logprobs"] = {{"content", Probabilities(tokens)}};
  return Envelope(Json::array({std::move(choice)}), is_chunk);
}

Json ReplyForm::Native(const Reply& reply, bool is_chunk) const {
  Json json = {{"index", 0},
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
  if (has_probabilities_ && !is_chunk) json["completion_probabilities"] = Probabilities(reply.text.tokens);
  return WithMeasures(std::move(json), reply);
}

Json ReplyForm::Whole(const Reply& reply) const {
  if (dialect_ == Dialect::kNative) return Native(reply, false);
  Json content = reply.text.content;
  if (dialect_ == Dialect::kChat) {
    content = {{"role", "assistant"}, {"content", reply.text.content}};
    if (!reply.text.reasoning.empty()) content["reasoning_content"] = reply.text.reasoning;
    if (!reply.tool_calls.empty()) content["tool_calls"] = CallsOf(reply, false);
  }
  Json json = Choice(std::move(content), FinishReason(reply), reply.text.tokens, false);
  json["usage"] = UsageOf(reply);
  return WithMeasures(std::move(json), reply);
}

Json ReplyForm::Chunk(const ReplyText& added, const Reply& progress) const {
  if (dialect_ == Dialect::kText) return Choice(added.content, nullptr, added.tokens, true);
  if (dialect_ == Dialect::kChat) {
    Json delta = Json::object();
    if (!added.reasoning.empty()) delta["reasoning_content"] = added.reasoning;
    if (!added.content.empty()) delta["content"] = added.content;
    return Choice(std::move(delta), nullptr, added.tokens, true);
  }
  Json json = {{"index", 0},
               {"content", added.content},
               {"tokens", Ids(added.tokens)},
               {"stop", false},
               {"id_slot", progress.slot},
               {"tokens_predicted", progress.timings.predicted.tokens},
               {"tokens_evaluated", progress.prompt_tokens}};
  if (has_probabilities_) json["completion_probabilities"] = Probabilities(added.tokens);
  return json;
}

std::vector<Json> ReplyForm::Ending(const Reply& reply) const {
  if (dialect_ == Dialect::kNative) return {Native(reply, true)};
  std::vector<Json> events;
  if (!reply.tool_calls.empty()) events.push_back(Choice({{"tool_calls", CallsOf(reply, true)}}, nullptr, {}, true));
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
  if (options_.streams_progress && progress.timings.predicted.tokens == 0 && reply == nullptr) {
    events.push_back(Chunk({}, progress));
    events.back()["prompt_progress"] = {{"total", progress.prompt_tokens},
                                        {"cache", progress.cached_tokens},
                                        {"processed", progress.cached_tokens + progress.timings.prompt.tokens},
                                        {"time_ms", static_cast<int64_t>(1000 * progress.timings.prompt.seconds)}};
  }
  std::ranges::copy(update.added.tokens, std::back_inserter(unsent_));
  const bool owes_tokens = reply != nullptr && !unsent_.empty() && (has_probabilities_ || dialect_ == Dialect::kNative);
  if (!update.added.content.empty() || !update.added.reasoning.empty() || owes_tokens) {
    events.push_back(Chunk({update.added.content, update.added.reasoning, std::exchange(unsent_, {})}, progress));
    if (options_.streams_timings) events.back()["timings"] = TimingsOf(progress);
  }
  if (reply != nullptr) std::ranges::move(Ending(*reply), std::back_inserter(events));
  return events;
}

}  // namespace kvsift::server
