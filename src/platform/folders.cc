#include "platform/folders.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/strings.h"
#include "kvsift/error.h"
#include "platform/machine.h"
#include "platform/native.h"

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

std::error_code WhyNotWritable(const std::filesystem::path& folder) {
  return {access(folder.c_str(), W_OK) == 0 ? 0 : errno, std::generic_category()};
}

std::filesystem::path OwnCacheFolder() {
  if (const auto cache = Environment({"XDG_CACHE_HOME"})) return *cache + "/kvsift";
  if (const auto home = Environment({"HOME"})) return *home + "/.cache/kvsift";
  return {};
}

bool IsInMemory(const std::filesystem::path& folder) {
  return native::VolumeOf(folder).kind == native::FileSystem::kMemory;
}

std::string ObjectionToFolder(const std::filesystem::path& folder) {
  constexpr std::array kObjections = {"", "is in memory", "is on a network share",
                                      "is on a Windows drive, or another share over 9P"};
  return kObjections.at(static_cast<size_t>(native::VolumeOf(folder).kind));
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
  const native::Volume volume = native::VolumeOf(folder);
  return volume.bytes > 0 ? DiskSpace{volume.free, std::min(volume.bytes / 16, kMostHeadroom)} : DiskSpace();
}

std::optional<FileUse> UseOf(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  using Clock = std::chrono::system_clock;
  const timespec written = native::TimeOfWriting(status);
  return FileUse{static_cast<size_t>(status.st_size),
                 Clock::from_time_t(written.tv_sec) +
                     std::chrono::duration_cast<Clock::duration>(std::chrono::nanoseconds(written.tv_nsec))};
}

bool MarkUsed(const std::string& path, std::chrono::system_clock::time_point time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  const timespec stamp{seconds.time_since_epoch().count(), std::chrono::nanoseconds(time - seconds).count()};
  const timespec stamps[] = {stamp, stamp};
  // Another user's file keeps its time.
  return utimensat(AT_FDCWD, path.c_str(), stamps, 0) == 0 || errno != ENOENT;
}

}  // namespace kvsift
