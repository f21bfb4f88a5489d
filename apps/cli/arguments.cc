// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "commands.h"
#include "common/json_forms.h"
#include "completion.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/hub.h"
#include "kvsift/methods.h"
#include "kvsift/system.h"
#include "kvsift/text.h"
#include "report.h"
#include "skim_advice.h"
#include "stock_flags.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

constexpr size_t kMaxTemplateBytes = size_t{1} << 20;

/// Allows decimal digits only: CLI11 would read "010" as octal and "" as 0.
CLI::Validator WholeNumber() {
  const auto normalise = [](std::string& text) {
    size_t value = 0;
    const auto [stop, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (fault != std::errc() || *stop != '\0') return "expected a whole number, got \"" + text + "\".";
    text = std::to_string(value);
    return std::string();
  };
  return {normalise, ""};
}

/// The same with a sign.
CLI::Validator Integer() {
  const auto normalise = [](std::string& text) {
    const size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
    const std::string digits = text.substr(sign);
    if (digits.empty() || digits.find_first_not_of("0123456789") != std::string::npos)
      return "expected a whole number, got \"" + text + "\".";
    text.replace(sign, std::string::npos, digits.substr(std::min(digits.find_first_not_of('0'), digits.size() - 1)));
    return std::string();
  };
  return {normalise, ""};
}

/// Names a decimal comma, which CLI11 would drop or take for a list's.
CLI::Validator Decimal() {
  const auto check = [](std::string& text) {
    if (text.find(',') == std::string::npos) return CLI::Number(text);
    return "\"" + text + "\" has a comma. Write a fraction with a point, as in 0.5.";
  };
  return {check, ""};
}

template <typename Number>
CLI::Option* AsNumber(CLI::Option* option) {
  return std::is_integral_v<Number> ? option->transform(Integer()) : option->check(Decimal());
}

template <typename Count>
CLI::Option* AddCount(CLI::App& app, const std::string& names, Count& count, const std::string& help) {
  return app.add_option(names, count, help)->transform(WholeNumber())->type_name("N");
}

/// llama.cpp's way to say "no limit" or "choose for me" is a negative number.
template <typename Count>
CLI::Option* AddOptionalCount(CLI::App& app, const std::string& names, Count& count, const std::string& help) {
  const auto set = [&count](int64_t value) { count = value < 0 ? Count() : Count(value); };
  return app.add_option_function<int64_t>(names, set, help)->transform(Integer())->type_name("N");
}

template <typename Value>
void AddChoice(CLI::App& app, const std::string& names, Value& value, const std::map<std::string, Value>& choices,
               const std::string& help) {
  const auto set = [&value, choices](const std::string& name) { value = choices.at(name); };
  app.add_option_function<std::string>(names, set, help)->transform(CLI::IsMember(choices, CLI::ignore_case));
}

void AddCacheTypes(CLI::App& app, CacheType& keys, CacheType& values) {
  std::map<std::string, CacheType> types;
  for (const CacheType type : kCacheTypes) types[CacheTypeName(type)] = type;
  // llama-server's others, each as one that is at least as fine.
  if (app.get_name() == "serve") {
    types["bf16"] = CacheType::kF16;
    for (const char* name : {"q4_1", "iq4_nl", "q5_0", "q5_1"}) types[name] = CacheType::kQ8;
  }
  const std::string fallback = keys == CacheType::kF32 ? " [f32]" : " [f16]";
  AddChoice(app, "--cache-type-k", keys, types, "Or -ctk. How keys are stored" + fallback);
  AddChoice(app, "--cache-type-v", values, types, "Or -ctv. How values are stored" + fallback);
}

/// For a flag that may be repeated. Bound to a vector, "[a,b]" would be taken for two values.
CLI::Option* AddTexts(CLI::App& app, const std::string& names, std::vector<std::string>& texts,
                      const std::string& help) {
  return app
      .add_option_function<std::string>(
          names, [&texts](const std::string& text) { texts.push_back(text); }, help)
      ->trigger_on_parse();
}

size_t GpuLayers(const std::string& text) {
  if (text == "all") return kAllLayers;
  if (text == "auto" || text == "-1") return kAutoLayers;
  std::string digits = text;
  if (!WholeNumber()(digits).empty()) throw InputError("-ngl must be a number of layers, all or auto.");
  return std::min<size_t>(std::stoull(digits), kAllLayers);
}

/// As in llama.cpp, "FILE:SCALE" if `is_scaled`.
LoraAdapter AdapterOf(const std::string& text, bool is_scaled) {
  if (!is_scaled) return {text};
  const size_t colon = text.rfind(':');
  LoraAdapter adapter{text.substr(0, colon)};
  if (colon == std::string::npos || !CLI::detail::lexical_cast(text.substr(colon + 1), adapter.scale))
    throw InputError("--lora-scaled must be FILE:SCALE, such as style.gguf:0.5.");
  return adapter;
}

void AddAdapters(CLI::App& app, const std::string& name, bool is_scaled, Flags& flags, const std::string& help) {
  const auto add = [&flags, is_scaled](const std::string& list) {
    for (const std::string& text : CLI::detail::split(list, ','))
      flags.model.adapters.push_back(AdapterOf(text, is_scaled));
  };
  app.add_option_function<std::string>(name, add, help)->trigger_on_parse();
}

void AddImages(CLI::App& app, Flags& flags) {
  AddTexts(app, "--image", flags.images, "A picture, which goes before the text; repeat for more");
}

void AddBytes(CLI::App& app, const std::string& names, auto& bytes, const std::string& help) {
  app.add_option_function<std::string>(
         names, [&bytes](const std::string& size) { bytes = ParseBytes(size); }, help)
      ->type_name("SIZE");
}

/// llama.cpp reads these itself.
void AddPlacement(CLI::App& app, ModelOptions& model) {
  const std::vector<std::pair<std::string, std::string>> with_values = {
      {"--device", "Or -dev. The GPUs to use, with commas, or none"},
      {"--split-mode", "Or -sm. How GPUs share the model: none, layer or row [layer]"},
      {"--tensor-split", "Or -ts. Each GPU's share, such as 3,1"},
      {"--main-gpu", "Or -mg. The one GPU under -sm none [0]"},
      {"--override-tensor", "Or -ot. PATTERN=BUFFER, for weights that go elsewhere"},
      {"--n-cpu-moe", "Or -ncmoe. Keep the experts of the first N layers on the CPU"}};
  for (const auto& [name, help] : with_values) {
    const auto add = [&model, flag = name](const std::string& value) { model.llama_flags.emplace_back(flag, value); };
    app.add_option_function<std::string>(name, add, help)->trigger_on_parse();
  }
  const std::vector<std::pair<std::string, std::string>> bare = {
      {"--cpu-moe", "Or -cmoe. Keep all the experts on the CPU"},
      {"--no-kv-offload", "Or -nkvo. Keep the cache and attention on the CPU"},
      {"--no-op-offload", "Send no weights to the GPU for large batches"}};
  for (const auto& [name, help] : bare)
    app.add_flag_callback(name, [&model, flag = name] { model.llama_flags.emplace_back(flag, ""); }, help);
}

void AddModel(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Model");
  app.add_option("-m,--model", flags.model_path, "GGUF file")->envname("LLAMA_ARG_MODEL");
  app.add_option("--hf-repo", flags.hub.repository, "Or -hf. USER/REPO[:QUANT] on Hugging Face, in place of -m")
      ->envname("LLAMA_ARG_HF_REPO");
  app.add_option("--hf-file", flags.hub.file, "Or -hff. A file in it, in place of the quant")
      ->envname("LLAMA_ARG_HF_FILE");
  app.add_option("--hf-token", flags.hub.token, "Or -hft. An access token [HF_TOKEN]");
  app.add_flag("--offline", flags.hub.offline, "Use only models that are downloaded")->envname("LLAMA_OFFLINE");
  AddOptionalCount(app, "-t,--threads", flags.model.threads, "Threads [one per core, within a CPU quota]")
      ->envname("LLAMA_ARG_THREADS");
  AddCount(app, "-c,--ctx-size", flags.model.context, "Longest sequence; reserves no memory [the model's]")
      ->envname("LLAMA_ARG_CTX_SIZE");
  AddCount(app, "--ubatch-size", flags.model.micro_batch,
           "Or -ub. Tokens per forward pass [512; 2048 on a GPU, if that pays]")
      ->check([](const std::string& text) { return text == "0" ? "a micro-batch needs at least 1 token" : ""; });
  const auto set_layers = [&](const std::string& text) { flags.model.gpu_layers = GpuLayers(text); };
  app.add_option_function<std::string>("--gpu-layers,--n-gpu-layers", set_layers,
                                       "Or -ngl. Layers on the GPU, with their caches; all; or as many as fit [auto]")
      ->type_name("N")
      ->envname("LLAMA_ARG_N_GPU_LAYERS");
  AddBytes(app, "--kv-gpu-memory", flags.model.kv_gpu_memory, "The cache's limit on each GPU [what is free there]");
  AddPlacement(app, flags.model);
  AddAdapters(app, "--lora", false, flags, "LoRA adapters in GGUF, with commas or repeated");
  AddAdapters(app, "--lora-scaled", true, flags, "The same as FILE:SCALE");
  app.add_option("--mmproj", flags.model.projector, "Or -mm. The model's projector, for images")
      ->envname("LLAMA_ARG_MMPROJ");
  AddCount(app, "--image-max-tokens", flags.model.image_max_tokens,
           "Where the projector takes any resolution [its own]");
}

/// The flags of a compression beside its method and its size.
void AddSchedule(CLI::App& app, Compression& compression) {
  AddCount(app, "--chunk", compression.chunk, "Compress after every N tokens; 0 is once [0 for a ratio, else 512]");
  AddCount(app, "--min-tokens", compression.min_tokens, "A ratio leaves shorter prompts alone [128]");
  AddChoice(app, "--compat", compression.compat, {{"kvpress", Compat::kKvpress}, {"none", Compat::kNone}},
            "kvpress: its defaults and rounding, and no protections");
  AddCacheTypes(app, compression.key_type, compression.value_type);
  app.add_option("--spill-dir", compression.spill_dir, "Where entries go that do not fit [your cache folder]")
      ->type_name("DIR");
  AddBytes(app, "--spill-size", compression.spill_size, "The most there [what the disk has free]");
}

void AddTemplate(CLI::App& app, PromptOptions& prompt) {
  app.option_defaults()->group("Template");
  app.add_option("--chat-template", prompt.chat_template, "Jinja, or a built-in template of llama.cpp [the model's]");
  const auto read = [&prompt](const std::string& path) {
    prompt.chat_template = ReadTextFile(path, kMaxTemplateBytes);
  };
  app.add_option_function<std::string>("--chat-template-file", read, "The same from a file")
      ->excludes("--chat-template");
  app.add_option("--chat-template-kwargs", prompt.template_arguments, "A JSON object of variables for the template");
  app.add_flag("--jinja,!--no-jinja", prompt.jinja,
               "Add nothing to the template; or use llama.cpp's built-in version of it");
}

void AddReasoning(CLI::App& app, Flags& flags) {
  AddChoice(app, "--reasoning-format", flags.prompt.splits_reasoning, apps::ReasoningFormats(),
            "none leaves reasoning in the content [auto]");
  AddOptionalCount(app, "--reasoning-budget", flags.prompt.reasoning_budget,
                   "Most tokens of reasoning; -1 is no limit [-1]");
  app.add_option("--reasoning", flags.thinking,
                 "Whether the model thinks: on, off or auto [auto, which in `ask` is off]");
}

void AddPrompt(CLI::App& app, PromptOptions& prompt) {
  app.add_option("--system-prompt", prompt.system, "Or -sys. System prompt; never evicted");
  AddTemplate(app, prompt);
}

void AddMethod(CLI::App& app, Compression& compression) {
  app.option_defaults()->group("Compression");
  app.add_option("--method", compression.method, "An expression; see `kvsift methods` [" + DefaultMethod() + "]");
  app.add_option("--ratio", compression.ratio,
                 "Fraction of entries not kept in memory [0.5, given a method that evicts]")
      ->check(Decimal());
  AddCount(app, "--budget", compression.budget, "Mean entries per head in memory; also holds while decoding");
  AddSchedule(app, compression);
}

void AddCompression(CLI::App& app, Compression& compression) {
  AddMethod(app, compression);
  AddBytes(app, "--kv-memory", compression.kv_memory, "Peak bytes of cache, such as 64MiB [what is available]");
}

/// For conversations, whose memory is limited beside any other size.
void AddConversationSizes(CLI::App& app, Flags& flags, const std::string& memory_help) {
  AddMethod(app, flags.compression);
  AddBytes(app, "--kv-memory", flags.kv_memory, memory_help + "; may go with a ratio or a budget");
  app.add_flag("--context-shift,!--no-context-shift", flags.shifts_context,
               "Go on past the context, by evicting with " + DefaultEvictingMethod() + " down to the --budget");
}

void AddSampling(CLI::App& app, Sampling& sampling) {
  app.option_defaults()->group("Sampling");
  AddOptionalCount(app, "-n,--predict,--n-predict", sampling.max_tokens, "Most tokens to generate; -1 is no limit")
      ->default_str(sampling.max_tokens ? std::to_string(*sampling.max_tokens) : "-1");
  AddOptionalCount(app, "-s,--seed", sampling.seed, "Seed; -1 is random");
  app.add_flag("--ignore-eos", sampling.ignore_eos, "Never pick a token that ends the text");
  app.add_option("--grammar", sampling.grammar, "GBNF that the text must follow");
  app.add_option("-j,--json-schema", sampling.json_schema, "Or a JSON Schema");
  const auto add = [&](const std::string& names, auto& value, const std::string& help) {
    AsNumber<std::remove_reference_t<decltype(value)>>(app.add_option(names, value, help))->capture_default_str();
  };
  add("--temp,--temperature", sampling.temperature, "Temperature; 0 is greedy");
  add("--top-k", sampling.top_k, "Keep the K likeliest tokens; 0 is all");
  add("--top-p", sampling.top_p, "Keep this much probability");
  add("--min-p", sampling.min_p, "Drop tokens below this share of the likeliest");
  add("--typical,--typical-p", sampling.typical_p, "Locally typical sampling");
  add("--repeat-penalty", sampling.repeat_penalty, "Divides the logits of repeated tokens");
  add("--repeat-last-n", sampling.repeat_last_n, "Tokens that the penalties look back over; -1 is all");
  add("--presence-penalty", sampling.presence_penalty, "Taken from each repeated token's logit");
  add("--frequency-penalty", sampling.frequency_penalty, "Taken once per repetition");
  add("--dry-multiplier", sampling.dry_multiplier, "DRY's penalty on repeated runs; 0 is off");
  add("--xtc-probability", sampling.xtc_probability, "How often XTC drops the likeliest tokens");
  add("--dynatemp-range", sampling.dynatemp_range, "How far the temperature follows the entropy");
  add("--mirostat", sampling.mirostat, "Its version, 1 or 2; 0 is off");
  // Their finer settings are llama.cpp's too, and are left out of --help.
  app.option_defaults()->group("");
  for (const auto& [name, field] : {std::pair{"--dry-base", &Sampling::dry_base},
                                    {"--xtc-threshold", &Sampling::xtc_threshold},
                                    {"--dynatemp-exp", &Sampling::dynatemp_exponent},
                                    {"--mirostat-lr", &Sampling::mirostat_eta},
                                    {"--mirostat-ent", &Sampling::mirostat_tau},
                                    {"--top-n-sigma", &Sampling::top_n_sigma},
                                    {"--adaptive-target", &Sampling::adaptive_target},
                                    {"--adaptive-decay", &Sampling::adaptive_decay}})
    add(name, sampling.*field, "");
  add("--dry-allowed-length", sampling.dry_allowed_length, "");
  add("--dry-penalty-last-n", sampling.dry_penalty_last_n, "");
  app.add_option_function<std::string>("--samplers,--sampler-seq", [&](const std::string& names) {
    sampling.samplers = CLI::detail::split(names, ';');
  });
}

/// As in llama.cpp, "15043+1" or "15043-inf".
std::pair<Token, float> BiasOf(const std::string& text) {
  std::pair<Token, float> bias;
  const auto [sign, fault] = std::from_chars(text.data(), text.data() + text.size(), bias.first);
  if (fault != std::errc() || (*sign != '+' && *sign != '-') || !CLI::detail::lexical_cast(sign, bias.second))
    throw InputError("--logit-bias must be a token and a signed number, such as 15043+1.");
  return bias;
}

CLI::Option* AddList(CLI::App& app, const std::string& names, std::vector<std::string>& items,
                     const std::string& help) {
  const auto add = [&items](const std::string& list) {
    for (const std::string& item : CLI::detail::split(list, ',')) items.push_back(CLI::detail::trim_copy(item));
  };
  return app.add_option_function<std::string>(names, add, help)->trigger_on_parse();
}

void AddDrafting(CLI::App& app, Flags& flags) {
  Sampling& sampling = flags.sampling;
  app.option_defaults()->group("Speculative decoding");
  app.add_flag("!--no-lookup", sampling.lookup, "Do not draft quotations from the text");
  app.add_option("--spec-draft-model,--model-draft", flags.model.draft_model, "Or -md. A smaller model that drafts")
      ->type_name("FILE");
  app.add_option("--spec-draft-hf,--hf-repo-draft", flags.draft_repository, "Or -hfd. The same from Hugging Face");
  AddList(app, "--spec-type", flags.draft_types, "draft-mtp drafts with the model's own MTP head");
  AddCount(app, "--spec-draft-n-max", sampling.draft_max, "Most tokens that either drafts at once [as many as pay]");
  // The rest are llama-server's too. All its n-gram drafters are the lookup here.
  app.option_defaults()->group("");
  app.add_option_function<std::string>(
      "--spec-draft-ngl", [&](const std::string& text) { flags.model.draft_gpu_layers = GpuLayers(text); });
  app.add_flag_callback("--spec-default", [&] { flags.draft_types.emplace_back("ngram-mod"); });
  AddCount(app,
           "--spec-ngram-mod-n-match,--spec-ngram-simple-size-n,--spec-ngram-map-k-size-n,--spec-ngram-map-k4v-size-n",
           sampling.lookup_match, "");
  AddCount(app,
           "--spec-ngram-mod-n-max,--spec-ngram-simple-size-m,--spec-ngram-map-k-size-m,--spec-ngram-map-k4v-size-m",
           sampling.lookup_max, "");
}

/// Those of llama-server that mean the same here. `llama-server --help` explains them.
void AddStockServerFlags(CLI::App& app, Flags& flags) {
  server::ServerOptions& server = flags.server;
  app.option_defaults()->group("Compression");
  AddCount(app, "--cache-reuse", server.least_moved_run,
           "After an edit, move runs of N tokens that are cached, and read them while idle; not exact [0, off]");
  app.option_defaults()->group("");
  AddList(app, "--tags", server.tags, "");
  app.add_option("--api-prefix", server.prefix);
  AddCount(app, "--timeout", server.client_seconds, "")->check(CLI::Range(1, 1 << 20));
  app.add_option("--sse-ping-interval", server.ping_seconds)->transform(Integer());
  AddTexts(app, "--reverse-prompt", server.stop_strings, "");
  app.add_flag("--cache-prompt,!--no-cache-prompt", server.reuses_cache);
  app.add_flag("--mmproj-auto,!--no-mmproj-auto", flags.fetches_projector);
  app.add_flag("--prefill-assistant,!--no-prefill-assistant", server.continues_replies);
  app.add_flag("!--lora-init-without-apply", server.applies_adapters);
  AddCount(app, "--batch-size", server.batch, "");
  app.add_flag("--spm-infill", server.puts_suffix_first);
  app.add_option("--reasoning-effort", flags.reasoning_effort);
  app.add_flag("--reasoning-preserve,!--no-reasoning-preserve", flags.keeps_reasoning);
  app.add_flag("!--log-disable", flags.logs);
  AddTexts(app, "--dry-sequence-breaker", flags.sequence_breakers, "");
  Sampling& sampling = flags.sampling;
  app.add_option_function<std::string>("--logit-bias",
                                       [&](const std::string& text) { sampling.logit_bias.push_back(BiasOf(text)); })
      ->trigger_on_parse();
  app.add_option_function<std::string>("--grammar-file",
                                       [&](const std::string& path) { sampling.grammar = ReadTextFile(path); });
  app.add_option_function<std::string>("--json-schema-file",
                                       [&](const std::string& path) { sampling.json_schema = ReadTextFile(path); });
}

void AddEncoding(CLI::App& app, std::string& encoding) {
  app.add_option("--encoding", encoding, "Of text files that are neither UTF-8 nor marked, such as windows-1252")
      ->type_name("NAME");
}

void AddDocuments(CLI::App& app, Flags& flags) {
  AddTexts(app, "-f,--file", flags.documents,
           "Text, PDF, DOCX, XLSX, PPTX, ODT, RTF, EPUB, HTML or a folder; repeat for more")
      ->type_name("PATH");
  AddEncoding(app, flags.encoding);
  AddTexts(app, "--include", flags.filter.include, "Of folders, only what matches, such as '*.md'; repeat for more")
      ->type_name("PATTERN");
  AddTexts(app, "--exclude", flags.filter.exclude, "Of folders, not what matches")->type_name("PATTERN");
  AddImages(app, flags);
}

void AddShelfFolder(CLI::App& app, Shelf& shelf) {
  app.add_option("--cache-dir", shelf.folder, "Where documents that were read are kept [in your cache folder]")
      ->type_name("DIR");
}

void AddShelf(CLI::App& app, Flags& flags) {
  app.add_flag("!--no-cache", flags.uses_shelf, "Neither reuse nor keep what is read");
  AddShelfFolder(app, flags.shelf);
  AddBytes(app, "--cache-size", flags.shelf.bytes, "The most there [8GiB]");
}

void DefineCache(CLI::App& app, Flags& flags) {
  app.add_option("action", flags.text)->required()->check(CLI::IsMember({"list", "clear"}));
  AddShelfFolder(app, flags.shelf);
}

void DefineAsk(CLI::App& app, Flags& flags) {
  flags.sampling = AnswerSampling();
  AddDocuments(app, flags);
  AddTexts(app, "-q,--question", flags.questions, "A question; repeat for more")->required();
  app.add_option("--answer-prefix", flags.prompt.answer_prefix, "Text forced at the start of each answer");
  app.add_flag("--cite", flags.cites, "Give each answer's sources");
  app.add_option("--html", flags.output, "A page to draw the documents in, with those marked");
  CLI::Option* cache = app.add_option("--cache", flags.cache, "A saved cache, in place of -f");
  AddShelf(app, flags);
  AddPrompt(app, flags.prompt);
  cache->excludes("--file", "--image", "--system-prompt");
  AddReasoning(app, flags);
  AddModel(app, flags);
  AddCompression(app, flags.compression);
  AddSampling(app, flags.sampling);
  AddDrafting(app, flags);
}

void DefineCompress(CLI::App& app, Flags& flags) {
  AddDocuments(app, flags);
  CLI::Option* cache = app.add_option("--cache", flags.cache, "A saved cache, which the files are added to");
  app.add_option("-o,--output", flags.output, "The .kvs file to write")->required();
  AddPrompt(app, flags.prompt);
  cache->excludes("--image", "--system-prompt");
  AddModel(app, flags);
  AddCompression(app, flags.compression);
}

void DefineInspect(CLI::App& app, Flags& flags) {
  app.add_option("file", flags.file, "A .kvs file")->required();
  app.add_option("--html", flags.output, "A page to draw what it kept in");
}

void DefineChat(CLI::App& app, Flags& flags) {
  app.remove_option(app.get_option("--json"));
  AddDocuments(app, flags);
  CLI::Option* cache = app.add_option("--cache", flags.cache, "A saved cache to go on from");
  app.add_flag("--cite", flags.cites, "Give each answer's sources");
  AddShelf(app, flags);
  AddPrompt(app, flags.prompt);
  cache->excludes("--system-prompt");
  AddReasoning(app, flags);
  AddModel(app, flags);
  AddConversationSizes(app, flags, "Peak bytes of cache");
  AddSampling(app, flags.sampling);
  AddDrafting(app, flags);
}

void DefineServe(CLI::App& app, Flags& flags) {
  server::ServerOptions& server = flags.server;
  ServiceOptions& service = server.service;
  app.remove_option(app.get_option("--json"));
  app.footer("llama-server's other flags and its LLAMA_ARG_ variables work too.");
  app.option_defaults()->take_last();
  app.add_option("--host", server.host, "The address to listen on [127.0.0.1]")->envname("LLAMA_ARG_HOST");
  AddCount(app, "--port", server.port, "0 takes any that is free [8080]")->envname("LLAMA_ARG_PORT");
  app.add_option("-a,--alias", server.alias, "The model's name in replies")->envname("LLAMA_ARG_ALIAS");
  AddTexts(app, "--api-key", flags.api_keys, "Keys, with commas; each has its own caches")->envname("LLAMA_API_KEY");
  app.add_option("--api-key-file", flags.file, "The same, one to a line")->check(CLI::ExistingPath.description(""));
  const auto set_slots = [&](int64_t slots) { service.slots = slots < 0 ? service.slots : slots; };
  app.add_option_function<int64_t>("--parallel", set_slots, "Or -np. Requests that run at once [8]")
      ->transform(Integer())
      ->envname("LLAMA_ARG_N_PARALLEL");
  AddCount(app, "--max-queue", service.queue, "Requests that may wait; more get 503 [64]");
  AddBytes(app, "--max-body", server.body_bytes, "The largest request [16MiB]");
  AddBytes(app, "--request-memory", server.request_bytes,
           "For all requests' bodies and prompts [64 times that, from 1GiB]");
  AddCount(app, "--drain-timeout", server.drain_seconds, "Seconds that requests get after SIGTERM [30]")
      ->check(CLI::Range(0, 86400).description(""));
  app.add_option("--cache", server.start_cache, "A saved cache that every chat goes on from");
  app.add_option("--cache-dir", service.store, "A folder or s3://BUCKET/PREFIX where caches outlive the server");
  AddBytes(app, "--cache-size", service.disk_bytes, "The most in it, and in idle caches on disk [16GiB]");
  AddEncoding(app, server.encoding);
  app.add_option("--slot-save-path", server.slot_folder, "A folder for the files of /slots");
  app.add_flag("--slots,!--no-slots", server.lists_slots, "Serve GET /slots [on]");
  app.add_flag("--metrics,--cont-batching", "These are always so");
  app.add_flag("--webui,!--no-webui", server.has_page, "Serve the page at / [on]");
  AddList(app, "--allow-origin,--cors-origins", server.origins,
          "With commas: other sites whose pages may use it, and other names for this host");
  app.add_flag("--strict", server.is_strict, "Refuse unknown fields, and schemas that no grammar enforces");
  app.add_option("--log-file", flags.log_file, "Log there too");
  app.add_flag("-v,--verbose", server.is_verbose, "Log /health and /metrics too, and give replies a field __verbose");
  AddTemplate(app, flags.prompt);
  AddReasoning(app, flags);
  AddModel(app, flags);
  AddConversationSizes(app, flags, "For all sessions together");
  const auto set_keep = [&](int64_t keep) { server.keep = keep != 0 ? std::optional<size_t>(keep) : std::nullopt; };
  app.add_option_function<int64_t>("--keep", set_keep, "First tokens never to evict; -1 is all [a short system prompt]")
      ->transform(Integer());
  AddSampling(app, flags.sampling);
  AddDrafting(app, flags);
  AddStockServerFlags(app, flags);
}

void DefineRun(CLI::App& app, Flags& flags) {
  CLI::Option* prompt = app.add_option("-p,--prompt", flags.text, "The text to continue");
  app.add_option("-f,--file", flags.file, "The same from a file; - is standard input")->excludes(prompt);
  AddModel(app, flags);
  AddCompression(app, flags.compression);
  AddSampling(app, flags.sampling);
  AddDrafting(app, flags);
}

void DefineTrace(CLI::App& app, Flags& flags) {
  app.add_option("--tokens", flags.file, "JSON with lists of ids: context, question, continuation")->required();
  AddModel(app, flags);
  AddCompression(app, flags.compression);
}

void DefineMethods(CLI::App& app, Flags& flags) {
  app.add_flag("--markdown", flags.markdown, "Print the parameter reference")->excludes("--json");
}

void DefineCalibrate(CLI::App& app, Flags& flags) {
  app.add_option("-f,--file", flags.file, "Text like that which the model will read; - is standard input")->required();
  app.add_option("-o,--output", flags.output, "The side file to write")->required();
  AddCount(app, "--samples", flags.calibration.samples, "Most pieces of the text to read [20]");
  AddCount(app, "--sample-tokens", flags.calibration.sample_tokens, "Tokens in each piece [2048]");
  AddModel(app, flags);
}

void DefineCheck(CLI::App& app, Flags& flags) {
  app.add_option("-f,--file", flags.file, "Text to test with [random tokens]");
  AddImages(app, flags);
  AddCount(app, "--prefill", flags.check.prefill, "Tokens to read [2000]");
  AddCount(app, "-n,--predict", flags.check.steps, "Decode steps [64]");
  AddCacheTypes(app, flags.check.key_type, flags.check.value_type);
  AddModel(app, flags);
}

void DefineBench(CLI::App& app, Flags& flags) {
  AddCount(app, "-d,--n-depth", flags.bench.depths, "Tokens read before decoding, with commas [64,4096]")
      ->delimiter(',');
  AddCount(app, "-n,--n-gen", flags.bench.steps, "Decode steps [32]");
  AddCount(app, "-r,--repetitions", flags.bench.repetitions, "Repetitions [5]");
  app.add_flag("--fill", flags.bench.fill, "Make up the cache's entries, and read only the last -p tokens");
  AddCount(app, "-p,--n-prompt", flags.bench.prompt, "With --fill, the tokens to read [a micro-batch]");
  const auto set_peers = [&](std::vector<std::string> names) {
    std::erase(names, "");
    flags.bench.against = names;
  };
  app.add_option_function<std::vector<std::string>>(
         "--against", set_peers,
         "With commas: stock's f16-noflash, f16, q8_0, q4_0, f16-nkvo; kvsift's none [all but f16-nkvo]")
      ->delimiter(',');
  AddCount(app, "--parallel", flags.bench.sequences, "Or -np. Also decode this many forks together [1]");
  app.add_option("--accept", flags.bench.acceptance, "Decode in rounds, and accept this share of drafts by chance")
      ->check(Decimal());
  app.add_flag("!--no-kernels", flags.bench.times_kernels, "Leave out the timing of attention alone");
  app.add_option("--chart", flags.bench.chart, "An SVG file to draw the results in");
  AddModel(app, flags);
  AddCompression(app, flags.compression);
}

void SetShard(const std::string& text, EvalOptions& options) {
  const char* end = text.data() + text.size();
  const auto shard = std::from_chars(text.data(), end, options.shard);
  if (shard.ec == std::errc() && *shard.ptr == '/') {
    const auto shards = std::from_chars(shard.ptr + 1, end, options.shards);
    if (shards.ec == std::errc() && shards.ptr == end) return;
  }
  throw InputError("--shard must be I/N, such as 1/4.");
}

void AddTasks(CLI::App& app, Flags& flags) {
  TaskOptions& tasks = flags.eval.tasks;
  app.option_defaults()->group("Tasks");
  app.add_option("--task,--tasks", tasks.names,
                 "With commas: ruler, any of its 13, synthetic, hard, any of its 4, needle, facts, passkey, kl")
      ->delimiter(',');
  AddTexts(app, "--data", tasks.data, "JSONL with context, input and answers, or L-Eval's; repeat for more");
  AddCount(app, "--longest", tasks.longest, "Leave out the samples of --data that have more tokens");
  AddCount(app, "--length,--lengths", tasks.lengths, "Tokens in a sample, with commas [4096]")->delimiter(',');
  app.add_option("--depth,--depths", tasks.depths, "Percentages for the needle, with commas [0,25,50,75,100]")
      ->delimiter(',')
      ->check(Decimal());
  AddCount(app, "--samples", tasks.samples, "Per task, length and depth [10]");
  AddCount(app, "--questions", tasks.questions, "Per sample of the niah_multikey tasks [1]");
  AddCount(app, "-s,--seed", tasks.seed, "Another seed makes other samples [1]");
  app.add_option("-f,--haystack", flags.file, "Long prose, for the tasks that need some");
  app.add_option("--squad", tasks.squad, "SQuAD 2.0's JSON, for qa_1");
  app.add_option("--hotpotqa", tasks.hotpotqa, "HotpotQA's JSON, for qa_2");
  AddCount(app, "-n,--predict", flags.eval.max_tokens, "Most tokens in an answer [the task's]");
  app.add_option("--answer-prefix", flags.prompt.answer_prefix, "For the lines of --data that have none");
  app.add_flag("--query-aware", flags.eval.query_aware, "Compress each question with its context");
  app.add_flag("--truncate", flags.eval.truncates, "Cut the middle out of contexts that are too long");
  AddPrompt(app, flags.prompt);
}

void DefineEval(CLI::App& app, Flags& flags) {
  EvalOptions& eval = flags.eval;
  app.add_option("-o,--output", eval.folder, "A folder for the reports, and for results to resume from");
  app.add_option_function<std::string>(
      "--shard", [&](const std::string& text) { SetShard(text, eval); }, "I/N: run every Nth sample, from the Ith");
  app.add_flag("!--no-baselines", eval.baselines, "Leave out stock llama.cpp's q8_0 and q4_0 caches");
  app.add_flag("--closed-book", eval.closed_book, "Also ask with no document, and count only the tasks that need one");
  app.add_option("--min-full-score", eval.least_full_score,
                 "Leave out of the mean the tasks on which the full cache scores less [0]");
  app.add_option("--write-samples", flags.output, "Write the questions as JSONL, and run nothing");
  AddTasks(app, flags);
  AddModel(app, flags);
  app.option_defaults()->group("Compression");
  AddTexts(app, "--method,--methods", eval.methods, "Expressions, with commas or repeated [the default]");
  const auto is_fraction = [](const std::string& text) -> std::string {
    const bool is_digits = text.find_first_not_of("0123456789") == std::string::npos;
    if (!is_digits || text.find_first_not_of('0') == std::string::npos) return "";
    return "a ratio is below 1, got " + text + ". A comma parts two ratios, so write a fraction as in 0.5.";
  };
  app.add_option("--ratio,--ratios", eval.ratios, "Fractions to remove, with commas [each method's own]")
      ->delimiter(',')
      ->check(Decimal())
      ->check(is_fraction);
  AddCount(app, "--budget", eval.budgets, "Mean entries per head, with commas")->delimiter(',');
  const auto add_limits = [&](const std::vector<std::string>& sizes) {
    std::ranges::transform(sizes, std::back_inserter(eval.kv_memories), ParseBytes);
  };
  app.add_option_function<std::vector<std::string>>("--kv-memory", add_limits, "Peak bytes of cache, with commas")
      ->delimiter(',');
  AddSchedule(app, flags.compression);
}

void DefineTune(CLI::App& app, Flags& flags) {
  TuneOptions& tune = flags.tune;
  app.add_option("-f,--file", flags.file, "Text like that which you will ask about; - is standard input")->required();
  AddBytes(app, "--kv-memory", tune.kv_memory, "Find the best method within this, such as 64MiB");
  app.add_option("--quality", tune.quality, "Or the least memory that keeps this share of the score, such as 0.95")
      ->check(Decimal());
  AddTexts(app, "--method,--methods", tune.methods, "Those to try, with commas or repeated [five good ones]");
  AddCount(app, "--samples", tune.samples, "Samples, of four questions each [6]");
  AddCount(app, "--length", tune.length, "Tokens in a sample [the text's]");
  AddCount(app, "-s,--seed", tune.seed, "Another seed plants other facts [1]");
  AddPrompt(app, flags.prompt);
  AddModel(app, flags);
}

/// CLI11 cannot have both -c and -ctk, so llama.cpp's longer single-dash flags are spelt out for it.
const std::map<std::string, std::string>& LongNames() {
  static const std::map<std::string, std::string> long_names = {
      {"-ctk", "--cache-type-k"},    {"-ctv", "--cache-type-v"},   {"-ub", "--ubatch-size"},
      {"-sys", "--system-prompt"},   {"-np", "--parallel"},        {"-cb", "--cont-batching"},
      {"-hf", "--hf-repo"},          {"-hfr", "--hf-repo"},        {"-hff", "--hf-file"},
      {"-hft", "--hf-token"},        {"-ngl", "--gpu-layers"},     {"-mm", "--mmproj"},
      {"-md", "--spec-draft-model"}, {"-hfd", "--spec-draft-hf"},  {"-ngld", "--spec-draft-ngl"},
      {"-dev", "--device"},          {"-sm", "--split-mode"},      {"-ts", "--tensor-split"},
      {"-mg", "--main-gpu"},         {"-ot", "--override-tensor"}, {"-ncmoe", "--n-cpu-moe"},
      {"-cmoe", "--cpu-moe"},        {"-nkvo", "--no-kv-offload"}};
  return long_names;
}

/// Returns the arguments last first, as CLI11 takes them.
std::vector<std::string> SpellOut(const CLI::App& app, std::vector<std::string> arguments) {
  const auto commands = app.get_subcommands(
      [&](const CLI::App* command) { return !arguments.empty() && command->check_name(arguments.front()); });
  for (size_t i = 1; !commands.empty() && i < arguments.size(); ++i) {
    if (LongNames().contains(arguments[i])) arguments[i] = LongNames().at(arguments[i]);
    const CLI::Option* option = commands.front()->get_option_no_throw(arguments[i]);
    if (option != nullptr && option->get_items_expected_min() > 0) ++i;  // Its value is the user's text.
  }
  std::ranges::reverse(arguments);
  return arguments;
}

/// With flags and no command, it stands in for llama-server.
std::vector<std::string> ForServing(CLI::App& serve, std::vector<std::string> arguments, Flags& flags) {
  const bool has_model = std::getenv("LLAMA_ARG_MODEL") != nullptr || std::getenv("LLAMA_ARG_HF_REPO") != nullptr;
  const bool is_bare = arguments.empty() ? has_model
                                         : arguments[0].starts_with('-') &&
                                               serve.get_parent()->get_option_no_throw(arguments[0]) == nullptr;
  if (!is_bare && (arguments.empty() || arguments[0] != "serve")) return arguments;
  if (!is_bare) arguments.erase(arguments.begin());
  const auto own = [&](const std::string& name) -> std::optional<OwnFlag> {
    const CLI::Option* option = name.starts_with('-') ? serve.get_option_no_throw(name) : nullptr;
    if (option == nullptr) return std::nullopt;
    return OwnFlag{option->get_items_expected_min() > 0, !option->get_envname().empty()};
  };
  arguments = TranslateStockFlags(arguments, own, flags);
  arguments.insert(arguments.begin(), "serve");
  return arguments;
}

std::vector<CommandWords> WordsOf(const CLI::App& app) {
  std::vector<CommandWords> commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    CommandWords& words = commands.emplace_back(command->get_name());
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_snames()) words.flags.push_back('-' + name);
      for (const std::string& name : option->get_lnames()) words.flags.push_back("--" + name);
    }
    for (const auto& [name, long_name] : LongNames()) {
      if (command->get_option_no_throw(long_name) != nullptr) words.flags.push_back(name);
    }
  }
  return commands;
}

void ChooseDrafters(Flags& flags, bool is_server) {
  for (const std::string& type : flags.draft_types) {
    const bool has_file = !(flags.model.draft_model + flags.draft_repository).empty();
    if (type == "draft-mtp" && !has_file) {
      flags.model.mtp = true;
    } else if (type == "none") {
      flags.sampling.lookup = flags.sampling.lookup && flags.draft_types.size() > 1;
    } else if (!type.starts_with("draft-") && !type.starts_with("ngram-")) {
      throw InputError("--spec-type must list none, draft-simple, draft-mtp or n-gram types, got \"" + type + "\".");
    } else if (type.starts_with("draft-") && type != "draft-simple") {
      // Its file is no model, but a head that reads the model's layers or its cache.
      flags.ignored.push_back("--spec-type " + type + " with its draft model");
    }
  }
  if (std::ranges::any_of(flags.ignored, [](const std::string& name) { return name.starts_with("--spec-type"); })) {
    if (!is_server) throw InputError(flags.ignored.back() + " is not supported.");
    flags.model.draft_model.clear();
  } else if (!flags.draft_repository.empty()) {
    auto source = flags.hub;
    source.repository = flags.draft_repository;
    source.file = std::exchange(flags.model.draft_model, "");
    flags.model.draft_model = FetchModel(source, DownloadObserver());
  }
  flags.server.speculates =
      flags.model.mtp || !flags.model.draft_model.empty() ||
      std::ranges::any_of(flags.draft_types, [](const std::string& type) { return type.starts_with("ngram-"); });
}

void FindModel(Flags& flags, bool is_server) {
  if (flags.model_path.empty() == flags.hub.repository.empty()) {
    throw InputError("give one model: a file with --model, or a repository with -hf (see --help)");
  }
  if (flags.model_path.empty()) flags.model_path = FetchModel(flags.hub, DownloadObserver());
  const bool may_see = is_server ? flags.fetches_projector : !flags.images.empty();
  if (may_see && !flags.hub.repository.empty() && flags.model.projector.empty())
    flags.model.projector = FetchProjector(flags.hub, DownloadObserver());
  ChooseDrafters(flags, is_server);
}

struct Command {
  const char* name;
  const char* summary;
  const char* example;
  void (*define)(CLI::App&, Flags&);
  int (*run)(const Flags&);
  Flags flags = {};
};

}  // namespace

int Dispatch(int argc, char** argv) {
  std::vector<Command> commands = {
      {"ask", "Answer questions from files and folders", "-m model.gguf -f report.pdf -q 'Who signed it?' --cite",
       DefineAsk, Ask},
      {"compress", "Read files and save their cache", "-m model.gguf -f report.pdf -o report.kvs", DefineCompress,
       Compress},
      {"inspect", "Describe a saved cache, or draw what it kept", "report.kvs", DefineInspect, Inspect},
      {"cache", "List or clear what `ask` keeps", "list", DefineCache, Cache},
      {"chat", "Hold a conversation in the terminal", "-m model.gguf -f notes", DefineChat, Chat},
      {"serve", "Answer over HTTP, as llama-server does", "-m model.gguf --kv-memory 1GiB", DefineServe, Serve},
      {"run", "Continue a text, with no chat template", "-m model.gguf -p 'Once upon a time' -n 64", DefineRun, Run},
      {"trace", "Token ids in; kept entries and logits out", "-m model.gguf --tokens tokens.json --method none",
       DefineTrace, Trace},
      {"methods", "List the methods and their parameters", "--markdown", DefineMethods, Methods},
      {"check", "Compare a model's logits with stock llama.cpp's", "-m model.gguf", DefineCheck, Check},
      {"bench", "Compare speed and memory with stock llama.cpp", "-m model.gguf -d 64,1024", DefineBench, Bench},
      {"eval", "Measure how well methods answer",
       "-m model.gguf -f book.txt --task hard --length 2000 --method kvzip --ratio 0.75", DefineEval, Eval},
      {"tune", "Choose the flags for a memory or quality target", "-m model.gguf -f book.txt --quality 0.95",
       DefineTune, Tune},
      {"calibrate", "Make the side file that some methods need", "-m model.gguf -f book.txt -o model.cal.json",
       DefineCalibrate, Calibrate},
  };
  CLI::App app("KV-cache compression for GGUF models, on llama.cpp.", "kvsift");
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  app.set_version_flag("--version", std::string("kvsift ") + Version());
  for (Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    subcommand.add_flag("--json", command.flags.json, "Print one JSON object");
    command.define(subcommand, command.flags);
    const std::string note = subcommand.get_footer();
    subcommand.footer(note + (note.empty() ? "" : "\n") + "Example: kvsift " + command.name + ' ' + command.example);
  }
  std::string shell;
  app.add_subcommand("completion", "Print a script that completes commands, flags and methods")
      ->footer("Example: kvsift completion bash")
      ->add_option("shell", shell)
      ->required()
      ->check(CLI::IsMember({"bash", "zsh", "fish"}));
  try {
    Flags& serving = std::ranges::find(commands, &Serve, &Command::run)->flags;
    app.parse(SpellOut(app, ForServing(*app.get_subcommand("serve"), {argv + 1, argv + argc}, serving)));
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    std::string message = error.what();
    std::ranges::replace(message, '\n', ' ');
    throw InputError(message + " (see --help)");
  }
  if (!shell.empty()) {
    Print(CompletionScript(shell, WordsOf(app)));
    return 0;
  }
  for (Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    // Before any file is read, so that a typing error costs no wait.
    command.flags.compression.Validate();
    command.flags.sampling.Validate();
    command.flags.prompt.template_arguments = TemplateArguments(command.flags);
    command.flags.words.assign(argv, argv + argc);
    if (app.get_subcommand(command.name)->get_option_no_throw("--model") != nullptr)
      FindModel(command.flags, command.name == std::string_view("serve"));
    return RunOrSuggestSkimming(command.run, command.flags);
  }
  throw InputError("name a command, such as `kvsift ask -m MODEL -f FILE -q QUESTION` (see --help)");
}

}  // namespace kvsift::cli
