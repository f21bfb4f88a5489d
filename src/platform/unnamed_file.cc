#include "platform/unnamed_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/strings.h"

namespace kvsift {
namespace {

std::string PathOf(int descriptor) { return Cat("/proc/self/fd/", descriptor); }

/// Each segment on disk holds a file open, so long caches need more than the usual soft limit of 1,024. It is raised
/// while half of that is still free for sockets.
int WithSpareDescriptors(int descriptor) {
  rlimit limit{};
  if (descriptor >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
      limit.rlim_cur < 2 * static_cast<rlim_t>(descriptor)) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  return descriptor;
}

}  // namespace

void FailOnDisk(const std::string& action, int cause) {
  const std::string message = Cat("cannot ", action, ": ", std::generic_category().message(cause), ".");
  if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG) throw DiskFull(message + " Free some room there.");
  if (cause == EMFILE) throw DiskFull(message + " Raise ulimit -n.");
  throw DiskError(message);
}

File UnnamedFile(const std::string& folder) {
  int descriptor = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  // Some file systems lack those.
  if (std::string path = folder + "/.kvsift-XXXXXX"; descriptor < 0) {
    descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (const int cause = errno; descriptor < 0)
      FailOnDisk(Cat("make a file in ", Quote(folder), " (see --spill-dir and --cache-dir)"), cause);
    unlink(path.c_str());
  }
  File file(fdopen(WithSpareDescriptors(descriptor), "w+b"));
  if (!file) throw std::bad_alloc();
  return file;
}

size_t MostOpenFiles() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_max : SIZE_MAX;
}

void MakePrivate(std::FILE* file) { fchmod(fileno(file), S_IRUSR | S_IWUSR); }

bool GiveName(std::FILE* file, const std::string& path) {
  return linkat(AT_FDCWD, PathOf(fileno(file)).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

int Reopen(int descriptor, int flags) {
  const int other = open(PathOf(descriptor).c_str(), flags | O_CLOEXEC);
  if (const int cause = errno; other < 0) FailOnDisk("open a cache's file", cause);
  return WithSpareDescriptors(other);
}

}  // namespace kvsift
