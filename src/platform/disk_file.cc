#include "platform/disk_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "platform/native.h"

namespace kvsift {

DiskFile::DiskFile(const std::string& folder)
    : name_(Cat("a cache's file in ", Quote(folder))),
      descriptor_(Reopen(fileno(UnnamedFile(folder).get()), O_RDWR)),
      is_direct_(native::BypassPageCache(descriptor_, true)) {}

DiskFile::DiskFile(std::FILE* file, std::string name)
    : name_(std::move(name)),
      descriptor_(Reopen(fileno(file), O_RDONLY)),
      is_direct_(native::BypassPageCache(descriptor_, true)) {}

DiskFile::~DiskFile() { close(descriptor_); }

File DiskFile::Buffered() const {
  File file(fdopen(Reopen(descriptor_, O_RDONLY), "rb"));
  if (!file) throw std::bad_alloc();
  return file;
}

bool DiskFile::MayRetry(int cause, bool was_direct) const {
  // A file system may take the flag and then refuse the transfer, as one with larger sectors does.
  if (cause != EINVAL || !was_direct) return cause == EINTR;
  is_direct_ = native::BypassPageCache(descriptor_, false);
  return true;
}

void DiskFile::Read(size_t offset, std::span<std::byte> sectors, size_t needed) const {
  for (size_t done = 0; done < needed;) {
    const bool was_direct = is_direct_;
    const ssize_t count = pread(descriptor_, &sectors[done], sectors.size() - done, static_cast<off_t>(offset + done));
    if (const int cause = errno; count < 0) {
      if (MayRetry(cause, was_direct)) continue;
      FailOnDisk("read " + name_, cause);
    }
    done += count;
    if (done < needed && count == 0) throw DiskError(Cat("cannot read ", name_, ": it has been cut short."));
  }
  if (!is_direct_) native::DropCachedPages(descriptor_, offset, sectors.size());
}

void DiskFile::Write(size_t offset, std::span<const std::byte> sectors) const {
  for (size_t done = 0; done < sectors.size();) {
    const bool was_direct = is_direct_;
    const ssize_t count = pwrite(descriptor_, &sectors[done], sectors.size() - done, static_cast<off_t>(offset + done));
    if (const int cause = errno; count < 0) {
      if (MayRetry(cause, was_direct)) continue;
      FailOnDisk("write " + name_, cause);
    }
    done += count;
  }
  if (!is_direct_) native::DropCachedPages(descriptor_, offset, sectors.size());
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
