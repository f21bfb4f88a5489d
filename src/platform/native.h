// What each system does in its own way. The folders linux and macos implement it, and only this folder uses it.
#pragma once
#include <spawn.h>
#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "platform/child.h"

namespace kvsift::native {

// Each of these two returns a descriptor, or -1 where the system cannot do it.
/// A file that can be given a name later.
int OpenUnnamed(const std::string& folder, mode_t mode);
int OpenInMemory();

/// A duplicate, unless the system can give one that shares no flags with the first. -1 if it has set errno.
int OpenAgain(int descriptor, int flags);
bool LinkUnnamed(int descriptor, const std::string& path);

/// Returns whether reads and writes now go past the page cache. They may then need whole sectors.
bool BypassPageCache(int descriptor, bool bypasses);
/// For a file that does not.
void DropCachedPages(int descriptor, size_t offset, size_t bytes);

/// Gives whole pages of anonymous memory back at once, if the system has a call for that. They then read as zeros.
bool DiscardPages(void* address, size_t bytes);

enum class FileSystem : uint8_t { kLocal, kMemory, kNetwork, kWindows };
struct Volume {
  FileSystem kind = FileSystem::kLocal;
  size_t bytes = 0;  // 0 where it does not say.
  size_t free = 0;
};
Volume VolumeOf(const std::string& folder);

timespec TimeOfWriting(const struct stat& status);
timespec TimeOfChange(const struct stat& status);

/// The most that the soft limit on open files can be raised to.
size_t MostDescriptors();

std::string OwnProgram();
/// Its ends close on exec. False if it has set errno.
bool OpenPipe(std::array<int, 2>& ends);
/// Keeps from the network what the calling thread starts next, with this command and these attributes.
void ForbidSockets(std::vector<std::string>& command, posix_spawnattr_t& attributes);
char** Variables();
/// Has the system enforce a child's limits, as far as it can.
void Limit(pid_t child, const ChildLimits& limits);
/// Where it cannot, the caller must watch this.
std::optional<size_t> UnlimitedBytesOf(pid_t child);

}  // namespace kvsift::native
