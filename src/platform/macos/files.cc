#include <fcntl.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <algorithm>
#include <climits>

#include "platform/kernel_reads.h"
#include "platform/macos/sysctl.h"
#include "platform/native.h"

namespace kvsift {
namespace native {

int OpenUnnamed(const std::string& /*folder*/, mode_t /*mode*/) { return -1; }

int OpenInMemory() { return -1; }

int OpenAgain(int descriptor, int /*flags*/) { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }

bool LinkUnnamed(int /*descriptor*/, const std::string& /*path*/) { return false; }

// It asks for no alignment, so it does no harm to a duplicate.
bool BypassPageCache(int descriptor, bool bypasses) {
  return fcntl(descriptor, F_NOCACHE, bypasses ? 1 : 0) != -1 && bypasses;
}

void DropCachedPages(int /*descriptor*/, size_t /*offset*/, size_t /*bytes*/) {}

Volume VolumeOf(const std::string& folder) {
  struct statfs system{};
  if (statfs(folder.c_str(), &system) != 0) return {};
  const FileSystem kind = std::string_view(system.f_fstypename) == "tmpfs" ? FileSystem::kMemory
                          : (system.f_flags & MNT_LOCAL) == 0              ? FileSystem::kNetwork
                                                                           : FileSystem::kLocal;
  return {kind, system.f_blocks * system.f_bsize, system.f_bavail * system.f_bsize};
}

timespec TimeOfWriting(const struct stat& status) { return status.st_mtimespec; }

timespec TimeOfChange(const struct stat& status) { return status.st_ctimespec; }

// The hard limit is usually infinite, which is more than a process may have.
size_t MostDescriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<size_t>(limit.rlim_max, SystemValue<int>("kern.maxfilesperproc").value_or(OPEN_MAX));
}

}  // namespace native

// Its own asynchronous reads are limited to 16 for a process, so threads take them all.
KernelReads::~KernelReads() = default;

bool KernelReads::Submit(size_t /*tag*/, const DiskRead& /*read*/) { return false; }

void KernelReads::Collect(std::chrono::microseconds /*patience*/, std::vector<EndedRead>& /*ended*/) {}

}  // namespace kvsift
