#include "cache/spill/spill_file.h"

#include "base/folders.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"

namespace kvsift {

std::shared_ptr<const DiskFile> SpillFile::Open() {
  const std::scoped_lock lock(mutex_);
  if (!file_) file_ = std::make_shared<DiskFile>(SpillFolder(folder_));
  return file_;
}

File SpillFile::NewNeighbour() const { return UnnamedFile(SpillFolder(folder_)); }

size_t SpillFile::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

void SpillFile::RequireRoom(size_t bytes) {
  const std::shared_ptr<const DiskFile> file = Open();
  const auto is_past_limit = [&] { return limit_ && this->bytes() + bytes > *limit_; };
  while (is_past_limit() || bytes > file->FreeBytes()) {
    if (reclaim_ && reclaim_()) continue;
    if (is_past_limit()) {
      throw DiskError(Cat("the cache needs ", FormatBytes(this->bytes() + bytes), " on disk, and --spill-size is ",
                          FormatBytes(limit_.value_or(0)), ". Raise it."));
    }
    throw DiskError(Cat("the disk is full: ", file->name(), " needs ", FormatBytes(bytes), " more, and ",
                        FormatBytes(file->FreeBytes()), " are free. Give another --spill-dir."));
  }
}

size_t SpillFile::Take(size_t range_bytes) {
  const std::scoped_lock lock(mutex_);
  if (const auto reused = free_ranges_.extract(range_bytes)) return reused.mapped();
  return (end_ += range_bytes) - range_bytes;
}

void SpillFile::Charge(size_t bytes) {
  RequireRoom(bytes);
  const std::scoped_lock lock(mutex_);
  bytes_ += bytes;
}

void SpillFile::GiveBack(size_t offset, size_t range_bytes, size_t charged) {
  const std::scoped_lock lock(mutex_);
  bytes_ -= charged;
  free_ranges_.emplace(range_bytes, offset);
}

}  // namespace kvsift
