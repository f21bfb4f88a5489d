// The table of routes, and those that only describe or convert.
#include <ctime>

#include "kvsift/bytes.h"
#include "kvsift/cancel.h"
#include "kvsift/error.h"
#include "kvsift/infill.h"
#include "page_files.h"
#include "server/request.h"

namespace kvsift::server {
namespace {

Answer Health(const Backend& /*backend*/, const Call& /*call*/) { return {R"({"status":"ok"})"}; }

Answer NotServed(const Backend& /*backend*/, const Call& /*call*/) {
  return ErrorAnswer(501, "kvsift does not serve this route. For text, use /v1/chat/completions.");
}

template <Dialect kDialect>
Answer CompleteIn(const Backend& backend, const Call& call) {
  if (kDialect == Dialect::kInfill && !CanInfill(backend.model))
    return ErrorAnswer(
        501, "Infill is not supported by this model: it lacks the tokens for a prefix, a suffix and a middle.");
  return Complete(backend, call, ReadCompletion(backend, call, kDialect));
}

template <Dialect kDialect>
Answer CountIn(const Backend& backend, const Call& call) {
  Json count = {{"input_tokens", backend.service.CountTokens(ReadCompletion(backend, call, kDialect).request)}};
  if (kDialect != Dialect::kMessages) count["object"] = "response.input_tokens";
  return {apps::Dump(count)};
}

template <const PageFile& kFile>
Answer Page(const Backend& backend, const Call& /*call*/) {
  return backend.options.has_page ? Answer{kFile.text, 200, kFile.type} : ErrorAnswer(404, "File Not Found");
}

Answer Models(const Backend& backend, const Call& /*call*/) {
  const ModelInfo& info = backend.model.info();
  const std::string& name = backend.options.alias;
  Json ollama = {{"name", name}, {"model", name}, {"type", "model"}, {"capabilities", Json::array({"completion"})}};
  for (const char* unknown : {"modified_at", "size", "digest", "description", "parameters"}) ollama[unknown] = "";
  for (const char* unknown : {"parent_model", "parameter_size", "quantization_level"}) ollama["details"][unknown] = "";
  ollama["tags"] = Json::array({""});
  ollama["details"].update(
      {{"format", "gguf"}, {"family", info.architecture}, {"families", Json::array({info.architecture})}});
  const Json inputs = info.takes_images ? Json::array({"text", "image"}) : Json::array({"text"});
  std::set<std::string> aliases(backend.options.other_aliases.begin(), backend.options.other_aliases.end());
  aliases.insert(name);
  const Json openai = {{"id", name},
                       {"aliases", aliases},
                       {"architecture", {{"input_modalities", inputs}, {"output_modalities", Json::array({"text"})}}},
                       {"tags", backend.options.tags},
                       {"object", "model"},
                       {"created", std::time(nullptr)},
                       {"owned_by", "llamacpp"},
                       {"meta",
                        {{"vocab_type", info.vocabulary_type},
                         {"n_vocab", info.vocabulary},
                         {"n_ctx", info.context},
                         {"n_ctx_train", info.trained_context},
                         {"n_embd", info.width},
                         {"n_params", info.parameters},
                         {"size", info.weight_bytes},
                         {"ftype", info.weight_type}}}};
  return {apps::Dump({{"models", Json::array({ollama})}, {"object", "list"}, {"data", Json::array({openai})}})};
}

Answer Properties(const Backend& backend, const Call& /*call*/) {
  const ModelInfo& info = backend.model.info();
  const ServerOptions& options = backend.options;
  const Json settings = SettingsOf({.request = {.sampling = options.sampling, .keep = options.keep}});
  const std::string& chosen_template = options.service.chat_template;
  return {apps::Dump({{"default_generation_settings", {{"params", settings}, {"n_ctx", info.context}}},
                      {"total_slots", options.service.slots},
                      {"model_alias", options.alias},
                      {"model_path", options.model_path},
                      {"modalities", {{"vision", info.takes_images}, {"audio", false}, {"video", false}}},
                      {"model_ftype", info.weight_type},
                      {"media_marker", ""},
                      {"endpoint_slots", options.lists_slots},
                      {"endpoint_props", false},
                      {"endpoint_metrics", true},
                      {"ui", options.has_page},
                      {"ui_settings", Json::object()},
                      {"webui", options.has_page},
                      {"webui_settings", Json::object()},
                      {"chat_template", chosen_template.empty() ? info.chat_template : chosen_template},
                      {"chat_template_caps", Json::parse(backend.service.TemplateAbilities())},
                      {"bos_token", info.start_text},
                      {"eos_token", info.end_text},
                      {"build_info", kBuildName},
                      {"is_sleeping", false},
                      {"cors_proxy_enabled", false}})};
}

Answer Metrics(const Backend& backend, const Call& /*call*/) {
  const ServiceStats stats = backend.service.stats();
  std::string text;
  const auto add = [&](const std::string& name, const std::string& help, const Json& value) {
    const char* type = name.ends_with("_total") || name.ends_with("_max") ? " counter\n" : " gauge\n";
    text += "# HELP " + name + ' ' + help + "\n# TYPE " + name + type + name + ' ' + value.dump() + '\n';
  };
  const Rate& prompt = stats.timings.prompt;
  const Rate& predicted = stats.timings.predicted;
  add("llamacpp:prompt_tokens_total", "Prompt tokens read.", prompt.tokens);
  add("llamacpp:prompt_tokens_cached_total", "Prompt tokens that were not read again.", stats.cached_tokens);
  add("llamacpp:prompt_seconds_total", "Time spent on them.", prompt.seconds);
  add("llamacpp:tokens_predicted_total", "Tokens generated.", predicted.tokens);
  add("llamacpp:tokens_predicted_seconds_total", "Time spent on them, summed over requests.", predicted.seconds);
  add("llamacpp:n_decode_total", "Decode steps.", stats.decode_steps);
  add("llamacpp:n_tokens_max", "The most tokens in one request.", stats.most_tokens);
  add("llamacpp:prompt_tokens_seconds", "Prompt tokens per second.", prompt.per_second());
  add("llamacpp:predicted_tokens_seconds", "A request's generated tokens per second.", predicted.per_second());
  add("llamacpp:requests_processing", "Requests that are running.", stats.running);
  add("llamacpp:requests_deferred", "Requests that are waiting.", stats.waiting);
  add("llamacpp:n_busy_slots_per_decode", "Mean requests in a decode step.",
      static_cast<double>(stats.stepped_requests) / std::max<size_t>(stats.decode_steps, 1));
  const Drafts& drafts = stats.timings.drafts;
  add("llamacpp:spec_decode_num_drafts_total", "Drafts that ended in a wrong token.", drafts.rejected);
  add("llamacpp:spec_decode_num_draft_tokens_total", "Tokens drafted.", drafts.drafted);
  add("llamacpp:spec_decode_num_accepted_tokens_total", "Those that were right.", drafts.accepted);
  add("kvsift:kv_memory_limit_bytes", "The limit for all caches.", stats.memory_limit);
  add("kvsift:kv_memory_bytes", "What all caches take.", stats.memory_bytes);
  add("kvsift:kv_memory_peak_bytes", "The most that they have taken.", stats.peak_memory_bytes);
  add("kvsift:spilled_bytes", "What caches have spilled to disk.", stats.spilled_bytes);
  add("kvsift:resident_bytes", "The process's memory in RAM, weights included.", ResidentBytes());
  add("kvsift:checkpoints_in_memory", "Idle caches in memory.", stats.checkpoints_in_memory);
  add("kvsift:checkpoints_on_disk", "Idle caches that are partly or wholly in files.", stats.checkpoints_on_disk);
  add("kvsift:snapshots_saved_total", "Files written to --cache-dir.", stats.snapshots_saved);
  add("kvsift:snapshots_loaded_total", "Caches taken from it.", stats.snapshots_loaded);
  add("kvsift:failed_saves_total", "Caches that could not be written.", stats.failed_saves);
  add("kvsift:snapshots_waiting", "Files on local disk that S3 has yet to take.", stats.snapshots_waiting);
  add("kvsift:lost_sessions_total", "Conversations that could be saved nowhere.", stats.lost_sessions);
  add("kvsift:memory_overruns_total", "Requests that outgrew what was set aside, and waited.", stats.memory_overruns);
  return {text, 200, "text/plain; version=0.0.4"};
}

/// Text if it is whole UTF-8, and else its bytes.
Json PieceJson(const std::string& bytes) {
  const bool is_text = Json::parse(apps::Dump(bytes)) == bytes;
  return is_text ? Json(bytes) : Json(std::vector<uint8_t>(bytes.begin(), bytes.end()));
}

Answer Tokenize(const Backend& backend, const Call& call) {
  const Json json = ParseBody(call);
  Fields body(json, backend.leniency);
  const Json* content = body.Find("content");
  const bool parses_control = body.Flag("parse_special").value_or(true);
  const bool has_pieces = body.Flag("with_pieces").value_or(false);
  std::vector<Token> tokens =
      body.Flag("add_special") == true ? backend.model.TokenizePrompt("") : std::vector<Token>();
  body.Allow({"model"});
  body.Finish();
  if (content != nullptr) {
    std::ranges::copy(ReadTokens(backend.model, *content, "content", parses_control), std::back_inserter(tokens));
  }
  constexpr size_t kCostOfPiece = 96;
  if (has_pieces) call.memory->HoldMore(kCostOfPiece * tokens.size());
  // As text, since a Json of millions of tokens would take ten times as much.
  std::string list;
  for (const Token& token : tokens) {
    CancelScope::Check();
    if (!list.empty()) list += ',';
    list += has_pieces ? apps::Dump({{"id", token}, {"piece", PieceJson(backend.model.Detokenize({&token, 1}))}})
                       : std::to_string(token);
  }
  return {R"({"tokens":[)" + std::move(list) + "]}"};
}

Answer Detokenize(const Backend& backend, const Call& call) {
  const Json json = ParseBody(call);
  Fields body(json, backend.leniency);
  std::vector<Token> tokens;
  if (const Json* list = body.Find("tokens")) {
    if (!list->is_array()) body.Fail("tokens", "must be a list");
    for (const Json& token : *list) tokens.push_back(TokenOf(token, "tokens"));
  }
  body.Allow({"model"});
  body.Finish();
  return {apps::Dump({{"content", backend.model.Detokenize(tokens)}})};
}

Answer ApplyTemplate(const Backend& backend, const Call& call) {
  const Completion completion = ReadCompletion(backend, call, Dialect::kChat);
  return {apps::Dump({{"prompt", backend.service.PromptFor(completion.request)}})};
}

}  // namespace

const std::vector<Route>& Routes() {
  static const std::vector<Route> routes = {
      {"GET", "/health", Health, false},
      {"GET", "/v1/health", Health, false},
      {"GET", "/models", Models, false},
      {"GET", "/v1/models", Models, false},
      {"GET", "/props", Properties},
      {"GET", "/metrics", Metrics},
      {"GET", "/slots", ListSlots},
      {"POST", "/slots/:id", ActOnSlot},
      {"POST", "/chat/completions", CompleteIn<Dialect::kChat>},
      {"POST", "/v1/chat/completions", CompleteIn<Dialect::kChat>},
      {"POST", "/v1/completions", CompleteIn<Dialect::kText>},
      {"POST", "/completion", CompleteIn<Dialect::kNative>},
      {"POST", "/completions", CompleteIn<Dialect::kNative>},
      {"POST", "/infill", CompleteIn<Dialect::kInfill>},
      {"POST", "/responses", CompleteIn<Dialect::kResponses>},
      {"POST", "/v1/responses", CompleteIn<Dialect::kResponses>},
      {"POST", "/v1/messages", CompleteIn<Dialect::kMessages>},
      {"POST", "/chat/completions/input_tokens", CountIn<Dialect::kChat>},
      {"POST", "/v1/chat/completions/input_tokens", CountIn<Dialect::kChat>},
      {"POST", "/responses/input_tokens", CountIn<Dialect::kResponses>},
      {"POST", "/v1/responses/input_tokens", CountIn<Dialect::kResponses>},
      {"POST", "/v1/messages/count_tokens", CountIn<Dialect::kMessages>},
      {"POST", "/documents", ConvertDocument},
      {"POST", "/sources", FindSources},
      {"GET", "/lora-adapters", ListAdapters},
      {"POST", "/lora-adapters", ScaleAdapters},
      {"GET", "/", Page<kPageMarkup>, false},
      {"GET", "/page.css", Page<kPageStyle>, false},
      {"GET", "/page.js", Page<kPageScript>, false},
      {"GET", "/markdown.js", Page<kMarkdownScript>, false},
      {"GET", "/api.js", Page<kApiScript>, false},
      {"GET", "/chats.js", Page<kChatsScript>, false},
      {"GET", "/clipboard.js", Page<kClipboardScript>, false},
      {"GET", "/dom.js", Page<kDomScript>, false},
      {"GET", "/settings.js", Page<kSettingsScript>, false},
      {"GET", "/store.js", Page<kStoreScript>, false},
      {"GET", "/turn.js", Page<kTurnScript>, false},
      {"POST", "/tokenize", Tokenize},
      {"POST", "/detokenize", Detokenize},
      {"POST", "/apply-template", ApplyTemplate},
      {"POST", "/props", NotServed},
      {"POST", "/embedding", NotServed},
      {"POST", "/embeddings", NotServed},
      {"POST", "/v1/embeddings", NotServed},
      {"POST", "/rerank", NotServed},
      {"POST", "/v1/rerank", NotServed},
  };
  return routes;
}

}  // namespace kvsift::server
