#include "platform/unnamed_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/strings.h"
#include "platform/machine.h"
#include "platform/native.h"

namespace kvsift {
namespace {

/// Each segment on disk holds a file open, so long caches need more than the usual soft limit of 1,024. It is raised
/// while half of that is still free for sockets.
int WithSpareDescriptors(int descriptor) {
  rlimit limit{};
  if (descriptor >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
      limit.rlim_cur < 2 * static_cast<rlim_t>(descriptor)) {
    limit.rlim_cur = std::max<rlim_t>(limit.rlim_cur, native::MostDescriptors());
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
  int descriptor = native::OpenUnnamed(folder, S_IRUSR | S_IWUSR);
  // macOS lacks those, and so do some file systems.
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

File MemoryFile() {
  const int descriptor = native::OpenInMemory();
  if (descriptor < 0) return UnnamedFile(Environment({"TMPDIR"}).value_or("/tmp"));
  File file(fdopen(descriptor, "w+b"));
  if (!file) throw std::bad_alloc();
  return file;
}

std::string PathOfOpen(std::FILE* file) { return Cat("/dev/fd/", fileno(file)); }

size_t MostOpenFiles() { return native::MostDescriptors(); }

void MakePrivate(std::FILE* file) { fchmod(fileno(file), S_IRUSR | S_IWUSR); }

bool GiveName(std::FILE* file, const std::string& path) { return native::LinkUnnamed(fileno(file), path); }

int Reopen(int descriptor, int flags) {
  const int other = native::OpenAgain(descriptor, flags);
  if (const int cause = errno; other < 0) FailOnDisk("open a cache's file", cause);
  return WithSpareDescriptors(other);
}

}  // namespace kvsift
