#include "report.h"

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/system.h"
#include "terminal.h"

namespace kvsift::cli {

void PrintJson(const Json& json) { Print(apps::Dump(json) + "\n"); }

const char* StopName(StopReason reason) {
  if (reason == StopReason::kEndOfText) return "eos";
  return reason == StopReason::kTokenLimit ? "limit" : "context";
}

void RequireNotAnInput(const std::string& flag, const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    if (std::error_code ignored; std::filesystem::equivalent(input, output, ignored)) {
      throw InputError(flag + " names one of the input files, which it would replace.");
    }
  }
}

Model LoadModel(const Flags& flags) {
  Model model(flags.model_path, flags.model);
  if (const std::string path = apps::DescribePath(model.info(), flags.model); !path.empty()) Note(path);
  return model;
}

std::vector<Image> LoadImages(const Flags& flags) {
  std::vector<Image> images;
  std::ranges::transform(flags.images, std::back_inserter(images), Image::Load);
  return images;
}

std::string TemplateArguments(const Flags& flags) {
  const std::string& given = flags.prompt.template_arguments;
  apps::Json added = apps::Json::object();
  if (!flags.thinking.empty() && flags.thinking != "auto" && flags.thinking != "-1") {
    const bool is_on = flags.thinking == "on" || flags.thinking == "1" || flags.thinking == "true";
    if (!is_on && flags.thinking != "off" && flags.thinking != "0" && flags.thinking != "false")
      throw InputError("--reasoning must be on, off or auto.");
    added["enable_thinking"] = is_on;
  }
  if (!flags.reasoning_effort.empty() && flags.reasoning_effort != "default")
    added["reasoning_effort"] = flags.reasoning_effort;
  if (flags.keeps_reasoning) added["preserve_reasoning"] = *flags.keeps_reasoning;
  if (added.empty()) return given;
  constexpr size_t kDepth = 64;
  const apps::Json own = given.empty() ? apps::Json::object() : apps::Parse(given, "--chat-template-kwargs", kDepth);
  if (!own.is_object()) return given;
  added.update(own);
  return apps::Dump(added);
}

Compression ConversationCompression(const Flags& flags) {
  Compression compression = flags.compression;
  // With no other size, a conversation leaves memory only when it would not fit in the limit alone.
  if (!compression.ratio && !compression.budget) compression.kv_memory = flags.kv_memory;
  const bool is_named = !compression.method.empty();
  if (flags.shifts_context && compression.ratio)
    throw InputError("--context-shift keeps a fixed number of entries. Give a --budget in place of --ratio.");
  if (flags.shifts_context && is_named && !compression.CanBeEndless())
    throw InputError("--context-shift with a --method needs one that evicts, and a --budget or --kv-memory.");
  compression.endless = flags.shifts_context || (is_named && compression.budget);
  compression.Validate();
  return compression;
}

void NoteStop(StopReason reason) {
  if (reason == StopReason::kContextFull) Note("note: the text stops here because the context is full.");
}

void NoteAnswerStop(StopReason reason, const std::string& name) {
  reason == StopReason::kTokenLimit ? Note("note: " + name + " was cut short by -n; raise that for the rest.")
                                    : NoteStop(reason);
}

void NoteCaveats(const Model& model, const Flags& flags, const CacheStats& stats) {
  if (!DescribeSystem().ggml_is_vectorized && model.info().gpu_layers < model.info().layers) {
    Note(
        "note: this ggml does not use the CPU's AVX2, which slows the weights; for full speed, build with no "
        "LLAMA_FLAGS that turn it off.");
  }
  if (stats.context_used > model.info().trained_context) {
    Note("note: the sequence is longer than the " + std::to_string(model.info().trained_context) +
         " tokens that the model was trained on, so its output may be poor.");
  }
  if (!stats.warning.empty()) Note("warning: " + stats.warning);
  if (flags.compression.budget && !stats.exact && stats.entries_mean > static_cast<double>(*flags.compression.budget)) {
    Note("note: " + stats.method + " keeps more entries than --budget.");
  }
}

void NoteSummary(const CacheStats& stats, const Timings& timings) {
  if (stats.streaming_heads > 0) {
    Note("lazy layers: " + Json(stats.lazy_layers).dump() +
         "; streaming heads: " + std::to_string(stats.streaming_heads));
  }
  std::string speeds;
  if (timings.prompt.tokens > 0) speeds = "; prompt " + Fixed(timings.prompt.per_second(), 0) + " tokens/s";
  if (timings.predicted.seconds > 0) {
    speeds += (speeds.empty() ? "; decode " : ", decode ") + Fixed(timings.predicted.per_second(), 1) + " tokens/s";
  }
  std::string verdict = stats.exact ? "; exact" : "; not exact";
  if (const Drafts& drafts = timings.drafts; drafts.drafted > 0)
    verdict +=
        ", " + std::to_string(drafts.accepted) + " of " + std::to_string(drafts.drafted) + " drafted tokens accepted";
  const std::string disk = stats.disk_bytes > 0 ? ", " + FormatBytes(stats.disk_bytes) + " on disk" : "";
  Note(stats.method + ": " + std::to_string(stats.tokens_seen) + " tokens seen, " + Fixed(stats.entries_mean, 0) +
       " entries kept per head, " + FormatBytes(stats.bytes) +
       (stats.device_bytes > 0 ? " with " + FormatBytes(stats.device_bytes) + " on the GPU" : "") + " (peak " +
       FormatBytes(stats.peak_bytes) + ", full " + FormatBytes(stats.full_bytes) + ")" + disk + speeds + verdict);
}

}  // namespace kvsift::cli
