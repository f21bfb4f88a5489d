#include "kvsift/bytes.h"
#include "kvsift/cache_file.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

Json ToJson(const CacheFileInfo& info) {
  Json entries = Json::array();
  for (const auto& layer : info.kept) {
    Json& heads = entries.emplace_back(Json::array());
    for (const auto& head : layer) heads.push_back(head.size());
  }
  const Compression& compression = info.compression;
  return {
      {"version", info.version},
      {"kind", info.kind},
      {"file_bytes", info.file_bytes},
      {"model", {{"name", info.model_name}, {"architecture", info.architecture}, {"fingerprint", info.fingerprint}}},
      {"rope", info.rope},
      {"method", compression.method},
      {"ratio", OrNull(compression.ratio)},
      {"budget", OrNull(compression.budget)},
      {"kv_memory", OrNull(compression.kv_memory)},
      {"key_type", CacheTypeName(compression.key_type)},
      {"value_type", CacheTypeName(compression.value_type)},
      {"cache", apps::ToJson(info.stats)},
      {"entries", entries}};
}

std::string Summary(const CacheFileInfo& info) {
  const CacheStats& stats = info.stats;
  std::string rope;
  for (const auto& [name, value] : info.rope) rope.append(rope.empty() ? "" : ", ").append(name).append(" " + value);
  return "file     " + info.kind + ", format version " + std::to_string(info.version) + ", " +
         FormatBytes(info.file_bytes) + "\nmodel    " + info.model_name + " (" + info.architecture + "), fingerprint " +
         info.fingerprint + "\nRoPE     " + rope + "\nmethod   " + stats.method +
         (stats.saw_question ? ", for one question" : "") + "\ntokens   " + std::to_string(stats.tokens_seen) +
         "\nentries  " + Fixed(stats.entries_mean, 0) + " per head (ratio " + Fixed(stats.ratio, 3) + "), keys " +
         CacheTypeName(info.compression.key_type) + ", values " + CacheTypeName(info.compression.value_type) +
         "\nmemory   " + FormatBytes(stats.bytes) + " (full " + FormatBytes(stats.full_bytes) + ")" +
         (stats.disk_bytes > 0 ? ", and " + FormatBytes(stats.disk_bytes) + " read from the file" : "") + "\n";
}

}  // namespace

int Inspect(const Flags& flags) {
  RequireNotAnInput("--html", flags.output, {flags.file});
  const CacheFileInfo info = InspectCacheFile(flags.file);
  if (!flags.output.empty()) DrawCacheFile(info, flags.output);
  flags.json ? PrintJson(ToJson(info)) : PrintGenerated(Summary(info));
  return 0;
}

}  // namespace kvsift::cli
