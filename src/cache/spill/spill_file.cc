#include "cache/spill/spill_file.h"

#include <filesystem>
#include <vector>

#include "base/folders.h"
#include "base/machine.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

/// The file has no name, so it needs no folder of its own. /tmp comes last, since it is often memory.
std::vector<std::string> UsualFolders() {
  std::vector<std::string> folders;
  if (const auto cache = Environment({"XDG_CACHE_HOME"})) folders.push_back(*cache);
  if (const auto home = Environment({"HOME"})) folders.insert(folders.end(), {*home + "/.cache", *home});
  if (const auto temporary = Environment({"TMPDIR"})) {
    folders.push_back(*temporary);
  } else {
    folders.insert(folders.end(), {"/var/tmp", "/tmp"});
  }
  return folders;
}

std::shared_ptr<const DiskFile> InUsualFolder() {
  std::vector<std::string> tried;
  for (const std::string& folder : UsualFolders()) {
    try {
      return std::make_shared<DiskFile>(folder);
    } catch (const DiskError&) {
      tried.push_back(Quote(folder));
    }
  }
  throw DiskError(Cat("no folder can be written to spill the cache (", Join(tried, ", "), "). Give a --spill-dir."));
}

std::shared_ptr<const DiskFile> InNamedFolder(const std::string& folder) {
  // A fault shows when the file is made.
  [[maybe_unused]] const std::error_code fault = MakePrivateFolder(folder);
  return std::make_shared<DiskFile>(folder);
}

}  // namespace

std::shared_ptr<const DiskFile> SpillFile::Open() {
  const std::scoped_lock lock(mutex_);
  if (!file_) file_ = folder_.empty() ? InUsualFolder() : InNamedFolder(folder_);
  return file_;
}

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
