#pragma once
#include <chrono>
#include <vector>

#include "platform/disk_file.h"

namespace kvsift {

inline constexpr size_t kMostPendingReads = 128;

/// Some sectors of a file, which may end after the first `needed` bytes.
struct DiskRead {
  const DiskFile* file;
  size_t offset;
  std::span<std::byte> sectors;
  size_t needed;
};

struct EndedRead {
  size_t tag;
  int64_t bytes;  // Below 0 if it has failed.
};

/// The system's own asynchronous reads, of files that bypass its page cache.
class KernelReads {
 public:
  KernelReads() = default;
  KernelReads(const KernelReads&) = delete;
  KernelReads& operator=(const KernelReads&) = delete;
  ~KernelReads();

  /// False if the system does not take it.
  bool Submit(size_t tag, const DiskRead& read);
  /// Appends those that have ended, after waiting up to `patience` for one if any is pending.
  void Collect(std::chrono::microseconds patience, std::vector<EndedRead>& ended);

 private:
  [[maybe_unused]] unsigned long context_ = 0;
  [[maybe_unused]] size_t pending_ = 0;
};

}  // namespace kvsift
