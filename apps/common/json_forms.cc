#include "common/json_forms.h"

#include "kvsift/text.h"

#include "kvsift/bytes.h"

namespace kvsift::apps {

std::string Dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json Parse(std::string_view text, std::string_view name, size_t depth) {
  RequireJson(text, name, depth);
  return Json::parse(text);
}

Json ToJson(const CacheStats& stats) {
  return {{"method", stats.method},
          {"tokens_seen", stats.tokens_seen},
          {"entries_mean", stats.entries_mean},
          {"ratio", stats.ratio},
          {"bytes", stats.bytes},
          {"device_bytes", stats.device_bytes},
          {"peak_bytes", stats.peak_bytes},
          {"full_bytes", stats.full_bytes},
          {"context_used", stats.context_used},
          {"saw_question", stats.saw_question},
          {"lazy_layers", stats.lazy_layers},
          {"streaming_heads", stats.streaming_heads},
          {"exact", stats.exact},
          {"disk_bytes", stats.disk_bytes},
          {"disk_read_bytes", stats.disk_read_bytes},
          {"warning", stats.warning.empty() ? Json() : Json(stats.warning)}};
}

Json ToJson(const std::vector<Source>& sources) {
  Json list = Json::array();
  for (const Source& source : sources) {
    list.push_back({{"file", source.file},
                    {source.page > 0 ? "page" : "line", source.page > 0 ? source.page : source.line},
                    {"place", source.Place()},
                    {"text", source.text},
                    {"share", source.share}});
  }
  return list;
}

Json ToJson(const Drafts& drafts) {
  return {{"draft_n", drafts.drafted}, {"draft_n_accepted", drafts.accepted}, {"draft_n_rejected", drafts.rejected}};
}

Json ToJson(const Timings& timings) {
  Json json = {{"prompt_n", timings.prompt.tokens},
               {"prompt_ms", 1000 * timings.prompt.seconds},
               {"prompt_per_second", timings.prompt.per_second()},
               {"predicted_n", timings.predicted.tokens},
               {"predicted_ms", 1000 * timings.predicted.seconds},
               {"predicted_per_second", timings.predicted.per_second()}};
  json.update(ToJson(timings.drafts));
  return json;
}

const std::map<std::string, bool>& ReasoningFormats() {
  static const std::map<std::string, bool> formats = {
      {"auto", true}, {"deepseek", true}, {"deepseek-legacy", true}, {"none", false}};
  return formats;
}

std::string DescribePath(const ModelInfo& info, const ModelOptions& options) {
  if (info.gpus.empty())
    return options.gpu_layers == 0 || options.gpu_layers == kAutoLayers
               ? ""
               : "note: no GPU was found, so the model runs on the CPU.";
  const std::string weights = "on " + info.gpus + ": " +
                              FormatBytes(std::min(info.gpu_weight_bytes, info.weight_bytes)) + " of the " +
                              FormatBytes(info.weight_bytes) + " of weights";
  if (info.gpu_layers == 0) return weights + "; the cache and attention are on the CPU";
  return weights + ", the attention of " + std::to_string(info.gpu_layers) + " of " +
         std::to_string(info.layers + info.sliding_layers) + " layers, and up to " + FormatBytes(info.kv_gpu_memory) +
         " of cache; the rest is on the host";
}

}  // namespace kvsift::apps
