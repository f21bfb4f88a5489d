#include "platform/disk_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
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

DiskFile::DiskFile(const std::string& folder)
    : name_(Cat("a cache's file in ", Quote(folder))), descriptor_(Reopen(fileno(UnnamedFile(folder).get()), O_RDWR)) {
  BypassPageCache(descriptor_);
}

// A duplicate would share its flags with `file`, whose own reads are not aligned.
DiskFile::DiskFile(std::FILE* file, std::string name)
    : name_(std::move(name)), descriptor_(Reopen(fileno(file), O_RDONLY)) {
  BypassPageCache(descriptor_);
}

DiskFile::~DiskFile() { close(descriptor_); }

File DiskFile::Buffered() const {
  File file(fdopen(Reopen(descriptor_, O_RDONLY), "rb"));
  if (!file) throw std::bad_alloc();
  return file;
}

void DiskFile::Read(size_t offset, std::span<std::byte> sectors, size_t needed) const {
  for (size_t done = 0; done < needed;) {
    const ssize_t count = pread(descriptor_, &sectors[done], sectors.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (const int cause = errno; count < 0) FailOnDisk("read " + name_, cause);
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
    if (const int cause = errno; count < 0)
      FailOnDisk("write " + name_, cause == EINVAL && HasSizeLimit() ? EFBIG : cause);
    done += count;
  }
}

void DiskWriter::Add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), kBufferBytes - waiting_);
    std::ranges::copy(bytes.first(count), &buffer_[waiting_]);
    bytes = bytes.subspan(count);
    waiting_ += count;
    if (waiting_ == kBufferBytes) Finish();
  }
}

void DiskWriter::Finish() {
  const std::span sectors(buffer_.get(), RoundUp(waiting_, kSectorBytes));
  std::ranges::fill(sectors.subspan(std::exchange(waiting_, 0)), std::byte{0});
  file_.Write(std::exchange(written_, written_ + sectors.size()), sectors);
}

Sectors AllocateSectors(size_t bytes) {
  Sectors memory(static_cast<std::byte*>(std::aligned_alloc(kSectorBytes, RoundUp(bytes, kSectorBytes))), &std::free);
  if (!memory) throw std::bad_alloc();
  return memory;
}

}  // namespace kvsift
