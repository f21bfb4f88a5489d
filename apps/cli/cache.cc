#include <ctime>

#include "kvsift/bytes.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

std::string LineOf(const ShelvedCache& cache) {
  const std::time_t used = cache.last_used;
  std::tm local{};
  std::string line(32, ' ');
  line.resize(std::strftime(line.data(), line.size(), "%F %R", localtime_r(&used, &local)));
  line += "  " + FormatBytes(cache.bytes) + "  ";
  if (cache.tokens == 0) return line + "damaged, or from a newer kvsift";
  line += std::to_string(cache.tokens) + " tokens  " + cache.model + "  " + cache.method + "  ";
  if (cache.files.empty()) return line;
  return line + cache.files[0] +
         (cache.files.size() > 1 ? " and " + std::to_string(cache.files.size() - 1) + " more" : "");
}

}  // namespace

int Cache(const Flags& flags) {
  if (flags.text == "clear") {
    const size_t freed = flags.shelf.Clear();
    flags.json ? PrintJson({{"folder", flags.shelf.Path()}, {"freed_bytes", freed}})
               : Note("freed " + FormatBytes(freed));
    return 0;
  }
  Json caches = Json::array();
  size_t bytes = 0;
  for (const ShelvedCache& cache : flags.shelf.List()) {
    bytes += cache.bytes;
    if (!flags.json) Print(OnOneLine(LineOf(cache)) + '\n');
    caches.push_back({{"path", cache.path},
                      {"bytes", cache.bytes},
                      {"last_used", cache.last_used},
                      {"model", cache.model},
                      {"method", cache.method},
                      {"tokens", cache.tokens},
                      {"files", cache.files}});
  }
  if (flags.json) PrintJson({{"folder", flags.shelf.Path()}, {"bytes", bytes}, {"caches", caches}});
  Note(FormatBytes(bytes) + " in " + flags.shelf.Path());
  return 0;
}

}  // namespace kvsift::cli
