#pragma once
#include <chrono>
#include <functional>
#include <vector>

#include "platform/threaded_reads.h"

namespace kvsift {

/// Reads that go on while the caller computes. They are the kernel's where it can, since threads of our own have to
/// push ggml's off the cores for each one. Not for concurrent use.
class ReadQueue {
 public:
  static constexpr size_t kMostReads = kMostPendingReads;

  /// For benchmarks: no queue reports its reads sooner than a disk of this speed would. 0 ends that.
  static void Pace(double bytes_per_second);

  size_t pending() const { return pending_; }
  /// Returns false if the read is done already, as it is if no thread can start. `tag` is below
  /// kMostReads, and no pending read has it. Throws DiskError.
  bool Submit(size_t tag, const DiskRead& read);
  /// Reports the reads that have ended, after waiting up to `patience` for one. Throws DiskError if any has failed.
  void Collect(std::chrono::microseconds patience, const std::function<void(size_t tag)>& on_done);

 private:
  using Clock = std::chrono::steady_clock;
  struct Pending {
    DiskRead read;
    Clock::time_point due;
  };

  KernelReads kernel_;
  ThreadedReads threads_;
  std::vector<Pending> reads_ = std::vector<Pending>(kMostReads);
  size_t pending_ = 0;
  Clock::time_point last_due_;
  std::vector<EndedRead> ended_;  // Those that are not reported yet.
};

}  // namespace kvsift
