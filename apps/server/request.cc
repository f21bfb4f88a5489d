#include "server/request.h"

#include <algorithm>

#include "kvsift/error.h"
#include "kvsift/infill.h"

namespace kvsift::server {
namespace {

constexpr size_t kUsualAlternatives = 20;

/// llama-server's settings that kvsift lacks, with the values that turn them off. These would change the answer.
const Json& UnservedSettings() {
  static const Json settings = {
      {"grammar_lazy", false}, {"grammar_triggers", Json::array()}, {"preserved_tokens", Json::array()}};
  return settings;
}

/// And these would not.
const Json& IdleSettings() {
  static const Json settings = {{"n_discard", 0},
                                {"reasoning_in_content", false},
                                {"generation_prompt", ""},
                                {"speculative.types", "none"},
                                {"backend_sampling", false},
                                {"chat_format", "Content-only"}};
  return settings;
}

void PassOverUnserved(Fields& body, Dialect dialect) {
  for (const auto& setting : UnservedSettings().items()) body.AllowOnly(setting.key(), setting.value());
  for (const auto& setting : IdleSettings().items()) body.AllowNeutral(setting.key(), setting.value());
  const Json of_text = {{"echo", false}, {"best_of", 1}, {"suffix", ""}};
  for (const auto& setting : of_text.items())
    dialect == Dialect::kText ? body.AllowOnly(setting.key(), setting.value())
                              : body.AllowNeutral(setting.key(), setting.value());
  body.AllowNeutral("store", false);
  body.AllowNeutral("modalities", Json::array({"text"}));
  body.Allow({"model", "user", "metadata", "service_tier", "prompt_cache_key", "safety_identifier", "chat_format"});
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
  // The server's size is for its own method.
  if (method && Compression{*method}.Skims()) {
    compression.ratio.reset();
    compression.budget.reset();
  }
  if (!ratio && !budget) return compression;
  if (!method && compression.method == "none") compression.method = "";
  compression.ratio = ratio;
  compression.budget = budget;
  compression.kv_memory.reset();
  compression.endless = budget && (compression.endless || !compression.method.empty());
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

decltype(Request::prompt) PromptOf(const Model& model, const Json& given, const Fields& body) {
  // The form that has room for images, which only a chat can bring here.
  if (given.is_object() && !given.value("multimodal_data", Json()).empty())
    body.Fail("prompt", "can have images only in a chat");
  const Json& prompt = given.is_object() && given.contains("prompt_string") ? given["prompt_string"] : given;
  if (prompt.is_string()) return prompt.get<std::string>();
  std::vector<Token> tokens = ReadTokens(model, prompt, "prompt", true);
  if (!prompt.empty() && prompt.front().is_string()) {
    const std::vector<Token> start = model.TokenizePrompt("");
    tokens.insert(tokens.begin(), start.begin(), start.end());
  }
  return tokens;
}

void ReadPrompts(const Backend& backend, Fields& body, Completion& completion) {
  const Json& prompt = body.Required("prompt");
  if (!prompt.is_array() || prompt.empty() || std::ranges::any_of(prompt, &Json::is_number)) {
    completion.request.prompt = PromptOf(backend.model, prompt, body);
    return;
  }
  const size_t most = backend.options.service.slots + backend.options.service.queue;
  if (prompt.size() * completion.copies > most)
    body.Fail("prompt",
              "asks for more replies than the " + std::to_string(most) + " that -np and --max-queue have room for");
  for (const Json& one : prompt) completion.prompts.push_back(PromptOf(backend.model, one, body));
}

std::vector<Token> ReadInfill(const Backend& backend, Fields& body, const Sampling& sampling) {
  const auto tokens = [&](const char* name) { return ReadTokens(backend.model, body.Required(name), name, false); };
  Infill infill{.before = tokens("input_prefix"),
                .after = tokens("input_suffix"),
                .begun = backend.model.Tokenize(body.Text("prompt").value_or("")),
                .near_tokens = backend.options.batch,
                .answer_tokens = sampling.max_tokens.value_or(0),
                .puts_suffix_first = backend.options.puts_suffix_first};
  for (Fields& file : body.Objects("input_extra"))
    infill.others.push_back({file.Text("filename").value_or("tmp"), file.RequiredText("text")});
  return InfillPrompt(backend.model, infill);
}

Chat ReadAnyChat(const Backend& backend, const Call& call, Fields& body, Completion& completion) {
  Attachments attachments(backend, call);
  Chat chat = completion.dialect == Dialect::kChat       ? ReadChat(body, attachments)
              : completion.dialect == Dialect::kMessages ? ReadMessages(body, attachments)
                                                         : ReadResponses(body, attachments, completion.origins);
  const Json* continues = body.Find("continue_final_message");
  const bool is_told_to = continues != nullptr && *continues != false;
  const std::optional<bool> opens = body.Flag("add_generation_prompt");
  if (is_told_to && opens == true) body.Fail("continue_final_message", "cannot be used with add_generation_prompt");
  chat.opens_reply = is_told_to || opens.value_or(true);
  chat.continues_reply = is_told_to || backend.options.continues_replies;
  chat.reasoning_effort = body.Text("reasoning_effort").value_or("");
  if (const Json* arguments = body.Find("chat_template_kwargs")) {
    if (!arguments->is_object()) body.Fail("chat_template_kwargs", "must be an object");
    chat.template_arguments = apps::Dump(*arguments);
  }
  // A model or a tool may write a NUL, which no prompt may hold.
  for (Message& message : chat.messages) {
    if (message.role != Role::kUser || &message != &chat.messages.back())
      std::ranges::replace(message.content, '\0', ' ');
    std::ranges::replace(message.reasoning, '\0', ' ');
  }
  return chat;
}

void ReadSettings(const Backend& backend, Fields& body, Dialect dialect, Request& request) {
  const ServerOptions& options = backend.options;
  ReadSampling(backend, body, request);
  request.stop_strings = body.Texts("stop");
  std::erase(request.stop_strings, "");
  if (request.stop_strings.empty()) request.stop_strings = options.stop_strings;
  request.alternatives = ReadAlternatives(body, dialect);
  request.weighs_after_sampling = body.Flag("post_sampling_probs").value_or(false);
  request.least_indent = body.Count("n_indent").value_or(0);
  if (const double most = body.Number("t_max_predict_ms").value_or(0); most > 0) request.most_seconds = most / 1000;
  request.reuses_cache = body.Flag("cache_prompt").value_or(options.reuses_cache);
  request.least_moved_run = body.Count("n_cache_reuse").value_or(options.least_moved_run);
  if (const int64_t slot = body.Integer("id_slot", -1, kLargestInt).value_or(-1); slot >= 0) request.slot = slot;
  if (const int64_t keep = body.Integer("n_keep", -1, kLargestInt).value_or(0); keep != 0) request.keep = keep;
  if (std::optional<Fields> fields = body.Object("kv_cache"))
    request.compression = ReadCompression(*fields, options.service.compression);
  if (std::vector<float> scales = ReadScales(backend, body); !scales.empty())
    request.adapter_scales = std::move(scales);
  ReadReasoning(options, body, request);
}

ReplyOptions ReadReplyOptions(const Backend& backend, Fields& body) {
  ReplyOptions reply{
      .streams = body.Flag("stream").value_or(false),
      .streams_timings = body.Flag("timings_per_token").value_or(false),
      .streams_progress = body.Flag("return_progress").value_or(false),
      .returns_tokens = body.Flag("return_tokens").value_or(false),
      .is_verbose = body.Flag("verbose").value_or(backend.options.is_verbose),
      .ping_seconds = body.Integer("sse_ping_interval", -1, kLargestInt).value_or(backend.options.ping_seconds),
      .fields = body.Texts("response_fields")};
  if (std::optional<Fields> options = body.Object("stream_options")) {
    reply.streams_usage = options->Flag("include_usage").value_or(false);
    options->AllowNeutral("include_obfuscation", false);
    options->Finish();
  }
  return reply;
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
  Json json = ParseBody(call);
  const bool is_translated = dialect == Dialect::kResponses || dialect == Dialect::kMessages;
  // Where llama-server takes its own settings in these protocols.
  if (is_translated && json.is_object() && json.value("extra_params", Json()).is_object()) {
    json.update(Json(json["extra_params"]));
    json.erase("extra_params");
  }
  Fields body(json, backend.leniency);
  Completion completion{dialect == Dialect::kInfill ? Dialect::kNative : dialect,
                        {.keep = backend.options.keep, .owner = call.owner}};
  Request& request = completion.request;
  for (const char* name : {"n", "n_cmpl"})
    completion.copies = body.Integer(name, 1, is_translated ? 1 : static_cast<int64_t>(backend.options.service.slots))
                            .value_or(completion.copies);
  if (is_translated || dialect == Dialect::kChat) {
    request.prompt = ReadAnyChat(backend, call, body, completion);
    request.start = backend.start;
    request.documents = ReadDocuments(body);
  } else if (dialect != Dialect::kInfill) {
    ReadPrompts(backend, body, completion);
  }
  ReadSettings(backend, body, dialect, request);
  if (dialect == Dialect::kResponses) ReadResponsesSettings(body, request);
  if (dialect == Dialect::kMessages) ReadMessagesSettings(body, request);
  if (dialect == Dialect::kInfill) request.prompt = ReadInfill(backend, body, request.sampling);
  completion.options = ReadReplyOptions(backend, body);
  PassOverUnserved(body, dialect);
  body.Finish();
  return completion;
}

Json SettingsOf(const Completion& completion) {
  const Request& request = completion.request;
  Json settings = SettingsOf(request.sampling);
  settings.update({{"stop", request.stop_strings},
                   {"n_keep", static_cast<int64_t>(request.keep.value_or(0))},
                   {"stream", completion.options.streams},
                   {"n_probs", request.alternatives.value_or(0)},
                   {"post_sampling_probs", request.weighs_after_sampling},
                   {"reasoning_format", request.splits_reasoning ? "deepseek" : "none"},
                   {"timings_per_token", completion.options.streams_timings},
                   {"lora", Json::array()}});
  for (const float scale : request.adapter_scales.value_or(std::vector<float>()))
    settings["lora"].push_back({{"id", settings["lora"].size()}, {"scale", scale}});
  settings.update(UnservedSettings());
  settings.update(IdleSettings());
  return settings;
}

}  // namespace kvsift::server
