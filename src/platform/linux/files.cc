#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <set>

#include "base/strings.h"
#include "platform/native.h"
#include "platform/portable.h"

namespace kvsift::native {
namespace {

std::string PathOf(int descriptor) { return Cat("/proc/self/fd/", descriptor); }

bool HasDescriptorPaths() {
  static const bool has_proc = access("/proc/self/fd", X_OK) == 0;
  return has_proc && !IsPortable();
}

FileSystem KindOf(uint32_t type) {
  // Older kernels' headers lack these.
  constexpr uint32_t kCifs = 0xFF534D42;
  constexpr uint32_t kSmb2 = 0xFE534D42;
  constexpr uint32_t kCeph = 0x00C36400;
  constexpr uint32_t kLustre = 0x0BD00BD0;
  constexpr uint32_t kGpfs = 0x47504653;
  static const std::set<uint32_t> shared = {NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, AFS_SUPER_MAGIC, kCifs,
                                            kSmb2,           kCeph,           kLustre,         kGpfs};
  if (type == TMPFS_MAGIC || type == RAMFS_MAGIC) return FileSystem::kMemory;
  // WSL 2 reaches Windows's drives over 9P.
  if (type == V9FS_MAGIC) return FileSystem::kWindows;
  return shared.contains(type) ? FileSystem::kNetwork : FileSystem::kLocal;
}

}  // namespace

int OpenUnnamed(const std::string& folder, mode_t mode) {
  return HasDescriptorPaths() ? open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode) : -1;
}

int OpenInMemory() { return IsPortable() ? -1 : memfd_create("kvsift", MFD_CLOEXEC); }

int OpenAgain(int descriptor, int flags) {
  return HasDescriptorPaths() ? open(PathOf(descriptor).c_str(), flags | O_CLOEXEC)
                              : fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
}

bool LinkUnnamed(int descriptor, const std::string& path) {
  return HasDescriptorPaths() &&
         linkat(AT_FDCWD, PathOf(descriptor).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool BypassPageCache(int descriptor, bool bypasses) {
  // A duplicate would pass the flag on to a file whose reads are not aligned.
  bypasses = bypasses && HasDescriptorPaths();
  if (fcntl(descriptor, F_SETFL, bypasses ? O_DIRECT : 0) == 0 && bypasses) return true;
  // What lies after a block is another head's, and would be dropped unread.
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
  return false;
}

void DropCachedPages(int descriptor, size_t offset, size_t bytes) {
  posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_DONTNEED);
}

Volume VolumeOf(const std::string& folder) {
  struct statfs system{};
  if (statfs(folder.c_str(), &system) != 0) return {};
  return {KindOf(static_cast<uint32_t>(system.f_type)), system.f_blocks * system.f_bsize,
          system.f_bavail * system.f_bsize};
}

timespec TimeOfWriting(const struct stat& status) { return status.st_mtim; }

timespec TimeOfChange(const struct stat& status) { return status.st_ctim; }

size_t MostDescriptors() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_max : SIZE_MAX;
}

}  // namespace kvsift::native
