#include "common/json_forms.h"

#include "kvsift/text.h"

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
  if (options.gpu_layers == 0) return "";
  if (info.gpu_layers == 0)
    return "note: the cache and attention run on the CPU, since no GPU was found or -ngl is too low.";
  const size_t layers = info.layers + info.sliding_layers;
  return "the cache and attention of " + std::to_string(info.gpu_layers) + " of " + std::to_string(layers) +
         " layers run on " + info.gpus + (info.gpu_layers < layers ? ", and the rest on the CPU" : "");
}

}  // namespace kvsift::apps
