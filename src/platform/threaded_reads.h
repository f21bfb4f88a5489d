#pragma once
#include <condition_variable>
#include <mutex>
#include <thread>

#include "platform/kernel_reads.h"

namespace kvsift {

/// As KernelReads, for any file on any system. Its threads start with its first read.
class ThreadedReads {
 public:
  /// Throws std::system_error if no thread can start.
  void Submit(size_t tag, const DiskRead& read);
  void Collect(std::chrono::microseconds patience, std::vector<EndedRead>& ended);

 private:
  void Work(const std::stop_token& stop);

  std::mutex mutex_;  // Guards the next two.
  std::vector<std::pair<size_t, DiskRead>> waiting_;
  std::vector<EndedRead> ended_;
  std::condition_variable_any has_work_;
  std::condition_variable has_ended_;
  size_t pending_ = 0;
  std::vector<std::jthread> workers_;  // Last, since they use the others.
};

}  // namespace kvsift
