#include "base/folders.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>
#include <set>

#include "base/machine.h"
#include "base/strings.h"
#include "kvsift/error.h"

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

std::string ObjectionToFolder(const std::filesystem::path& folder) {
  // Older kernels' headers lack these.
  constexpr uint32_t kCifs = 0xFF534D42;
  constexpr uint32_t kSmb2 = 0xFE534D42;
  constexpr uint32_t kCeph = 0x00C36400;
  constexpr uint32_t kLustre = 0x0BD00BD0;
  constexpr uint32_t kGpfs = 0x47504653;
  static const std::set<uint32_t> shared = {NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, AFS_SUPER_MAGIC, kCifs,
                                            kSmb2,           kCeph,           kLustre,         kGpfs};
  struct statfs system{};
  if (statfs(folder.c_str(), &system) != 0) return "";
  const auto type = static_cast<uint32_t>(system.f_type);
  if (type == TMPFS_MAGIC || type == RAMFS_MAGIC) return "is in memory";
  return shared.contains(type) ? "is on a network share" : "";
}

std::string SpillFolder(const std::string& named) {
  std::string folder = named.empty() ? OwnCacheFolder().string() : named;
  if (folder.empty())
    throw DiskError("there is no cache folder, as HOME is not set. Give a --spill-dir on a local disk.");
  const std::error_code fault = MakePrivateFolder(folder);
  const std::string objection = fault           ? Cat("cannot be made (", fault.message(), ')')
                                : named.empty() ? ObjectionToFolder(folder)
                                                : "";
  if (objection.empty()) return folder;
  throw DiskError(Cat("the spill folder ", Quote(folder), ' ', objection, ". Give a --spill-dir on a local disk."));
}

}  // namespace kvsift
