#include "platform/folders.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <set>

#include "base/strings.h"
#include "kvsift/error.h"
#include "platform/machine.h"

namespace kvsift {
namespace {

uint32_t FileSystemOf(const std::filesystem::path& folder) {
  struct statfs system{};
  return statfs(folder.c_str(), &system) == 0 ? static_cast<uint32_t>(system.f_type) : 0;
}

}  // namespace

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

std::error_code WhyNotWritable(const std::filesystem::path& folder) {
  return {access(folder.c_str(), W_OK) == 0 ? 0 : errno, std::generic_category()};
}

std::filesystem::path OwnCacheFolder() {
  if (const auto cache = Environment({"XDG_CACHE_HOME"})) return *cache + "/kvsift";
  if (const auto home = Environment({"HOME"})) return *home + "/.cache/kvsift";
  return {};
}

bool IsInMemory(const std::filesystem::path& folder) {
  const uint32_t type = FileSystemOf(folder);
  return type == TMPFS_MAGIC || type == RAMFS_MAGIC;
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
  if (IsInMemory(folder)) return "is in memory";
  return shared.contains(FileSystemOf(folder)) ? "is on a network share" : "";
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

DiskSpace SpaceIn(const std::string& folder) {
  constexpr size_t kMostHeadroom = size_t{1} << 30;
  struct statfs system{};
  if (statfs(folder.c_str(), &system) != 0 || system.f_blocks == 0) return {};
  return {system.f_bavail * system.f_bsize, std::min<size_t>(system.f_blocks * system.f_bsize / 16, kMostHeadroom)};
}

std::optional<FileUse> UseOf(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileUse{static_cast<size_t>(status.st_size), std::chrono::system_clock::from_time_t(status.st_mtim.tv_sec) +
                                                          std::chrono::nanoseconds(status.st_mtim.tv_nsec)};
}

bool MarkUsed(const std::string& path, std::chrono::system_clock::time_point time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  const timespec stamp{seconds.time_since_epoch().count(), std::chrono::nanoseconds(time - seconds).count()};
  const timespec stamps[] = {stamp, stamp};
  // Another user's file keeps its time.
  return utimensat(AT_FDCWD, path.c_str(), stamps, 0) == 0 || errno != ENOENT;
}

}  // namespace kvsift
