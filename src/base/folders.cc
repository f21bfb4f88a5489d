#include "base/folders.h"

#include <sys/stat.h>

#include <cerrno>

#include "base/machine.h"

namespace kvsift {

std::error_code MakePrivateFolder(const std::filesystem::path& folder) {
  std::filesystem::path made;
  std::error_code fault;
  for (const std::filesystem::path& part : folder) {
    made /= part;
    if (exists(made, fault)) continue;
    if (mkdir(made.c_str(), S_IRWXU) != 0 && errno != EEXIST) return {errno, std::generic_category()};
  }
  return is_directory(folder, fault) ? std::error_code() : std::make_error_code(std::errc::not_a_directory);
}

std::filesystem::path OwnCacheFolder() {
  if (const auto cache = Environment({"XDG_CACHE_HOME"})) return *cache + "/kvsift";
  if (const auto home = Environment({"HOME"})) return *home + "/.cache/kvsift";
  return {};
}

}  // namespace kvsift
