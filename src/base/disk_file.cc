#include "base/disk_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

/// A file system that has no direct I/O refuses the flag, and goes on through the page cache.
void BypassPageCache(int descriptor) { fcntl(descriptor, F_SETFL, O_DIRECT); }

bool HasSizeLimit() {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

}  // namespace

DiskFile::DiskFile(const std::string& folder) : name_(Cat("the spill file in ", Quote(folder))) {
  std::string path = folder + "/.kvsift-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) Fail("make", errno);
  unlink(path.c_str());
  BypassPageCache(descriptor_);
}

// A duplicate would share its flags with `file`, whose own reads are not aligned.
DiskFile::DiskFile(std::FILE* file, std::string name)
    : name_(std::move(name)), descriptor_(open(Cat("/proc/self/fd/", fileno(file)).c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) Fail("open", errno);
  BypassPageCache(descriptor_);
}

DiskFile::~DiskFile() { close(descriptor_); }

void DiskFile::Fail(std::string_view action, int cause) const {
  const bool is_the_folder = action == "make" || cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
  throw DiskError(Cat("cannot ", action, " ", name_, ": ", std::generic_category().message(cause), ".",
                      is_the_folder ? " Give another --spill-dir." : ""));
}

bool DiskFile::is_in_memory() const {
  struct statfs system{};
  return fstatfs(descriptor_, &system) == 0 &&
         (std::cmp_equal(system.f_type, TMPFS_MAGIC) || std::cmp_equal(system.f_type, RAMFS_MAGIC));
}

size_t DiskFile::FreeBytes() const {
  struct statfs system{};
  // Some file systems give no size.
  return fstatfs(descriptor_, &system) == 0 && system.f_blocks > 0 ? system.f_bavail * system.f_bsize : SIZE_MAX;
}

void DiskFile::Read(size_t offset, std::span<std::byte> sectors, size_t needed) const {
  for (size_t done = 0; done < needed;) {
    const ssize_t count = pread(descriptor_, &sectors[done], sectors.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) Fail("read", errno);
    done += count;
    if (done < needed && (count == 0 || done % kSectorBytes != 0))
      throw DiskError(Cat("cannot read ", name_, ": it has been cut short."));
  }
}

void DiskFile::Write(size_t offset, std::span<const std::byte> sectors) const {
  for (size_t done = 0; done < sectors.size();) {
    const ssize_t count = pwrite(descriptor_, &sectors[done], sectors.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    // A limit on file sizes shortens a direct write to a length that is then refused.
    if (count < 0) Fail("write", errno == EINVAL && HasSizeLimit() ? EFBIG : errno);
    done += count;
  }
}

void DiskFile::Discard(size_t offset, size_t bytes) const {
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(bytes));
}

Sectors AllocateSectors(size_t bytes) {
  Sectors memory(static_cast<std::byte*>(std::aligned_alloc(kSectorBytes, RoundUp(bytes, kSectorBytes))), &std::free);
  if (!memory) throw std::bad_alloc();
  return memory;
}

}  // namespace kvsift
