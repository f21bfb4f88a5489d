#pragma once
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/disk_file.h"
#include "base/files.h"

namespace kvsift {

/// The file that a session and its forks, or all of a service's sessions, spill to; and the account of its space.
/// It is made on first use. Failures throw DiskError. Safe to use from several threads.
class SpillFile {
 public:
  /// `folder` is as SpillFolder takes it.
  SpillFile(std::string folder, std::optional<size_t> limit) : folder_(std::move(folder)), limit_(limit) {}

  std::shared_ptr<const DiskFile> Open();
  /// Another file with no name in the same folder, which is outside the account.
  File NewNeighbour() const;
  const std::optional<size_t>& limit() const { return limit_; }
  size_t bytes() const;

  /// When room runs out, `reclaim` is asked to free some until it returns false. Set it before any other use.
  void ReclaimWith(std::function<bool()> reclaim) { reclaim_ = std::move(reclaim); }
  /// Throws unless this many more bytes fit the limit and the disk.
  void RequireRoom(size_t bytes);

  /// The offset of a free range, which takes no space until it is written.
  size_t Take(size_t range_bytes);
  void Charge(size_t bytes);
  void GiveBack(size_t offset, size_t range_bytes, size_t charged);

 private:
  const std::string folder_;
  const std::optional<size_t> limit_;
  std::function<bool()> reclaim_;
  mutable std::mutex mutex_;
  std::shared_ptr<const DiskFile> file_;
  std::multimap<size_t, size_t> free_ranges_;  // Offsets, by length.
  size_t end_ = 0;
  size_t bytes_ = 0;
};

}  // namespace kvsift
