#include "server/request.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "kvsift/error.h"

namespace kvsift::server {
namespace {

constexpr size_t kUsualAlternatives = 20;

/// llama-server's settings that kvsift lacks, with the values that turn them off.
const Json& NeutralSettings() {
  static const Json settings = {{"dynatemp_range", 0.0},
                                {"top_n_sigma", -1.0},
                                {"adaptive_target", -1.0},
                                {"xtc_probability", 0.0},
                                {"dry_multiplier", 0.0},
                                {"mirostat", 0},
                                {"min_keep", 0},
                                {"n_discard", 0},
                                {"grammar_lazy", false},
                                {"grammar_triggers", Json::array()},
                                {"preserved_tokens", Json::array()},
                                {"reasoning_in_content", false},
                                {"generation_prompt", ""},
                                {"samplers", Json::array({"penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p",
                                                          "min_p", "xtc", "temperature"})},
                                {"speculative.types", "none"},
                                {"post_sampling_probs", false},
                                {"backend_sampling", false},
                                {"lora", Json::array()}};
  return settings;
}

/// Those that have no effect while the ones above are off, with llama-server's defaults.
const Json& IdleSettings() {
  static const Json settings = {{"dynatemp_exponent", 1.0},
                                {"xtc_threshold", 0.1},
                                {"adaptive_decay", 0.9},
                                {"dry_base", 1.75},
                                {"dry_allowed_length", 2},
                                {"dry_penalty_last_n", -1},
                                {"dry_sequence_breakers", Json::array({"\n", ":", "\"", "*"})},
                                {"mirostat_tau", 5.0},
                                {"mirostat_eta", 0.1},
                                {"chat_format", "Content-only"}};
  return settings;
}

void RefuseUnsupported(Fields& body) {
  for (const auto& setting : NeutralSettings().items()) body.AllowOnly(setting.key(), setting.value());
  for (const auto& setting : IdleSettings().items()) body.Find(setting.key());
  for (const char* name : {"n", "n_cmpl", "best_of"}) body.AllowOnly(name, 1);
  for (const char* name : {"echo", "store"}) body.AllowOnly(name, false);
  for (const char* name : {"n_cache_reuse", "n_indent"}) body.AllowOnly(name, 0);
  body.AllowOnly("modalities", Json::array({"text"}));
  body.AllowOnly("suffix", "");
  body.Allow({"model", "user", "metadata", "service_tier", "prompt_cache_key", "safety_identifier"});
}

/// An object of ids, or a list of pairs. A token may be given as text, and a bias as false, which bans it.
void ReadBiases(const Model& model, Fields& body, Sampling& sampling) {
  const Json* biases = body.Find("logit_bias");
  if (biases == nullptr) return;
  for (const auto& item : biases->items()) {
    Json pair = item.value();
    if (biases->is_object()) {
      const std::string& key = item.key();
      uint32_t id = 0;
      const auto [end, fault] = std::from_chars(key.data(), key.data() + key.size(), id);
      pair = Json::array({fault == std::errc() && *end == '\0' ? Json(id) : Json(key), pair});
    }
    if (!pair.is_array() || pair.size() != 2 || !(pair[1].is_number() || pair[1] == false)) {
      body.Fail("logit_bias", "must give each token a number, or false");
    }
    const float bias = pair[1] == false ? -std::numeric_limits<float>::infinity()
                                        : static_cast<float>(std::clamp(pair[1].get<double>(), -1e6, 1e6));
    for (const Token token : ReadTokens(model, Json::array({pair[0]}), "logit_bias", false)) {
      sampling.logit_bias.emplace_back(token, bias);
    }
  }
}

std::optional<std::string> SchemaOfFormat(Fields& format) {
  const std::string type = format.RequiredText("type");
  const Json* schema = nullptr;
  if (type != "text" && type != "json_object" && type != "json_schema") {
    format.Fail("type", "must be text, json_object or json_schema");
  }
  if (type != "text") schema = format.Find("schema");
  if (std::optional<Fields> named = type == "json_schema" ? format.Object("json_schema") : std::nullopt) {
    schema = named->Find("schema");
    named->Allow({"name", "description", "strict"});
    named->Finish();
  }
  format.Finish();
  if (type == "text") return std::nullopt;
  return schema != nullptr && !schema->empty() ? apps::Dump(*schema) : R"({"type": "object"})";
}

void ReadConstraint(Fields& body, Sampling& sampling) {
  const std::string grammar = body.Text("grammar").value_or("");
  std::optional<std::string> schema;
  if (std::optional<Fields> format = body.Object("response_format")) schema = SchemaOfFormat(*format);
  if (const Json* given = body.Find("json_schema")) {
    if (schema) body.Fail("json_schema", "cannot be used with response_format");
    schema = apps::Dump(*given);
  }
  if (grammar.empty() && !schema) return;
  sampling.grammar = grammar;
  sampling.json_schema = schema.value_or("");
}

Sampling ReadSampling(const Backend& backend, Fields& body) {
  Sampling sampling = backend.options.sampling;
  const auto read = [&](const char* name, float& value) { value = body.Number(name).value_or(value); };
  read("temperature", sampling.temperature);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  read("typical_p", sampling.typical_p);
  read("repeat_penalty", sampling.repeat_penalty);
  read("presence_penalty", sampling.presence_penalty);
  read("frequency_penalty", sampling.frequency_penalty);
  sampling.top_k = body.Integer("top_k", -kLargestInt, kLargestInt).value_or(sampling.top_k);
  sampling.repeat_last_n = body.Integer("repeat_last_n", -1, kLargestInt).value_or(sampling.repeat_last_n);
  sampling.ignore_eos = body.Flag("ignore_eos").value_or(sampling.ignore_eos);
  // As in llama.cpp, a seed has 32 bits, and -1 is a random one.
  if (const Json* seed = body.Find("seed")) {
    if (!seed->is_number_integer()) body.Fail("seed", "must be a whole number");
    sampling.seed = seed->get<uint32_t>();
  }
  for (const char* name : {"max_tokens", "max_completion_tokens", "n_predict"}) {
    const int64_t asked = body.Integer(name, -1, kLargestInt).value_or(-1);
    if (asked >= 0) sampling.max_tokens = std::min<size_t>(asked, backend.options.sampling.max_tokens.value_or(asked));
  }
  ReadBiases(backend.model, body, sampling);
  ReadConstraint(body, sampling);
  return sampling;
}

std::vector<std::string> ReadStops(Fields& body) {
  const Json* stop = body.Find("stop");
  if (stop == nullptr) return {};
  const Json list = stop->is_array() ? *stop : Json::array({*stop});
  if (!std::ranges::all_of(list, &Json::is_string)) body.Fail("stop", "must be a string or a list of strings");
  return list;
}

std::optional<size_t> ReadAlternatives(Fields& body, Dialect dialect) {
  const std::optional<size_t> native = body.Count("n_probs");
  if (dialect != Dialect::kChat) {
    const Json* given = body.Find("logprobs");
    if (given != nullptr && *given == true) return kUsualAlternatives;
    if (given != nullptr && *given != false) return body.Count("logprobs");
  } else if (const std::optional<size_t> top = body.Count("top_logprobs"); body.Flag("logprobs") == true) {
    return top.value_or(kUsualAlternatives);
  } else if (top > 0) {
    body.Fail("top_logprobs", "needs logprobs to be true");
  }
  return native > 0 ? native : std::nullopt;
}

Compression ReadCompression(Fields& fields, Compression compression) {
  const std::optional<std::string> method = fields.Text("method");
  const std::optional<double> ratio = fields.Number("ratio");
  const std::optional<size_t> budget = fields.Count("budget");
  fields.Finish();
  if (ratio && budget) fields.Fail("budget", "cannot be used with a ratio");
  compression.method = method.value_or(compression.method);
  if (!ratio && !budget) return compression;
  if (!method && compression.method == "none") compression.method = "";
  compression.ratio = ratio;
  compression.budget = budget;
  compression.kv_memory.reset();
  compression.endless = budget.has_value();
  return compression;
}

void ReadReasoning(const ServerOptions& options, Fields& body, Request& request) {
  request.splits_reasoning = options.splits_reasoning;
  if (const std::optional<std::string> format = body.Text("reasoning_format")) {
    const auto known = apps::ReasoningFormats().find(*format);
    if (known == apps::ReasoningFormats().end())
      body.Fail("reasoning_format", "must be auto, deepseek, deepseek-legacy or none");
    request.splits_reasoning = known->second;
  }
  request.reasoning_budget = options.reasoning_budget;
  for (const char* name : {"thinking_budget_tokens", "reasoning_budget_tokens"}) {
    if (const int64_t budget = body.Integer(name, -1, kLargestInt).value_or(-1); budget >= 0)
      request.reasoning_budget = budget;
  }
}

void ReadPrompt(const Model& model, Fields& body, Request& request) {
  const Json* prompt = &body.Required("prompt");
  if (prompt->is_array() && !prompt->empty() && std::ranges::none_of(*prompt, &Json::is_number)) {
    if (prompt->size() > 1) body.Fail("prompt", "is a list of prompts, which is not supported");
    prompt = &prompt->front();
  }
  if (prompt->is_string()) {
    request.prompt = prompt->get<std::string>();
    return;
  }
  std::vector<Token> tokens = ReadTokens(model, *prompt, "prompt", true);
  if (!prompt->empty() && prompt->front().is_string()) {
    const std::vector<Token> start = model.TokenizePrompt("");
    tokens.insert(tokens.begin(), start.begin(), start.end());
  }
  request.prompt = std::move(tokens);
}

}  // namespace

std::vector<Token> ReadTokens(const Model& model, const Json& content, const std::string& name, bool parses_control) {
  if (!content.is_string() && !content.is_array())
    throw InputError("'" + name + "' must be a string or a list of tokens.");
  std::vector<Token> tokens;
  // A string counts as a list of itself.
  for (const Json& item : content) {
    if (!item.is_string()) {
      tokens.push_back(TokenOf(item, name));
      continue;
    }
    const auto& text = item.get_ref<const std::string&>();
    std::ranges::copy(parses_control ? model.TokenizeFormatted(text) : model.Tokenize(text),
                      std::back_inserter(tokens));
  }
  return tokens;
}

Completion ReadCompletion(const Backend& backend, const Call& call, Dialect dialect) {
  const Json json = ParseBody(call);
  Fields body(json, "");
  Completion completion{dialect, {.keep = backend.options.keep, .owner = call.owner}};
  Request& request = completion.request;
  if (dialect == Dialect::kChat) {
    request.prompt = ReadChat(body);
  } else {
    ReadPrompt(backend.model, body, request);
  }
  request.sampling = ReadSampling(backend, body);
  request.stop_strings = ReadStops(body);
  request.alternatives = ReadAlternatives(body, dialect);
  request.reuses_cache = body.Flag("cache_prompt").value_or(true);
  if (const int64_t slot = body.Integer("id_slot", -1, kLargestInt).value_or(-1); slot >= 0) request.slot = slot;
  if (const int64_t keep = body.Integer("n_keep", -1, kLargestInt).value_or(0); keep != 0) request.keep = keep;
  if (std::optional<Fields> fields = body.Object("kv_cache")) {
    request.compression = ReadCompression(*fields, backend.options.service.compression);
  }
  ReadReasoning(backend.options, body, request);

  completion.options.streams = body.Flag("stream").value_or(false);
  if (std::optional<Fields> options = body.Object("stream_options")) {
    completion.options.streams_usage = options->Flag("include_usage").value_or(false);
    options->AllowOnly("include_obfuscation", false);
    options->Finish();
  }
  completion.options.streams_timings = body.Flag("timings_per_token").value_or(false);
  completion.options.streams_progress = body.Flag("return_progress").value_or(false);
  completion.options.returns_tokens = body.Flag("return_tokens").value_or(false);
  RefuseUnsupported(body);
  body.Finish();
  return completion;
}

Json SettingsOf(const Completion& completion) {
  const Request& request = completion.request;
  const Sampling& sampling = request.sampling;
  const int64_t most = sampling.max_tokens ? static_cast<int64_t>(*sampling.max_tokens) : -1;
  Json biases = Json::array();
  for (const auto& [token, bias] : sampling.logit_bias) biases.push_back({{"bias", bias}, {"token", token}});
  Json settings = {{"seed", sampling.seed.value_or(std::numeric_limits<uint32_t>::max())},
                   {"temperature", sampling.temperature},
                   {"top_k", sampling.top_k},
                   {"top_p", sampling.top_p},
                   {"min_p", sampling.min_p},
                   {"typical_p", sampling.typical_p},
                   {"repeat_last_n", sampling.repeat_last_n},
                   {"repeat_penalty", sampling.repeat_penalty},
                   {"presence_penalty", sampling.presence_penalty},
                   {"frequency_penalty", sampling.frequency_penalty},
                   {"stop", request.stop_strings},
                   {"max_tokens", most},
                   {"n_predict", most},
                   {"n_keep", static_cast<int64_t>(request.keep.value_or(0))},
                   {"ignore_eos", sampling.ignore_eos},
                   {"stream", completion.options.streams},
                   {"logit_bias", biases},
                   {"n_probs", request.alternatives.value_or(0)},
                   {"grammar", sampling.grammar},
                   {"reasoning_format", request.splits_reasoning ? "deepseek" : "none"},
                   {"timings_per_token", completion.options.streams_timings}};
  settings.update(NeutralSettings());
  settings.update(IdleSettings());
  return settings;
}

}  // namespace kvsift::server
