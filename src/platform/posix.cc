#include "platform/posix.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "base/byte_stream.h"
#include "base/strings.h"
#include "platform/native.h"

namespace kvsift {

bool IsReadable(const char* path) { return access(path, R_OK) == 0; }

bool TryToLock(std::FILE* file) { return flock(fileno(file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

bool Truncate(std::FILE* file, size_t bytes) { return ftruncate(fileno(file), static_cast<off_t>(bytes)) == 0; }

size_t ReadAt(std::FILE* file, size_t offset, std::span<char> bytes) {
  const ssize_t count = pread(fileno(file), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (count < 0) throw std::system_error(errno, std::generic_category());
  return count;
}

size_t FileSize(std::FILE* file) {
  struct stat status{};
  if (fstat(fileno(file), &status) != 0) throw std::system_error(errno, std::generic_category());
  return status.st_size;
}

FileVersion VersionOf(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  const timespec written = native::TimeOfWriting(status);
  const timespec changed = native::TimeOfChange(status);
  return {Cat(status.st_ino, ' ', status.st_size, ' ', written.tv_sec, '.', written.tv_nsec, ';'),
          Cat(changed.tv_sec, '.', changed.tv_nsec, ';'), static_cast<size_t>(status.st_size), changed.tv_sec};
}

bool MatchesGlob(const char* pattern, const char* name, bool ignores_case) {
  return fnmatch(pattern, name, ignores_case ? FNM_CASEFOLD : 0) == 0;
}

std::string LibraryWith(const void* address) {
  Dl_info library{};
  return dladdr(address, &library) != 0 ? library.dli_fname : "";
}

}  // namespace kvsift
