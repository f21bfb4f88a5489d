#pragma once
#include <array>
#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <span>

#include "base/stopwatch.h"
#include "cache/full/segment.h"

namespace kvsift {

/// Reads numbered blocks into a ring of buffers, each as soon as its buffer is free. Nothing throws: a failure ends the
/// stream. Safe to use from several threads.
class BlockStream {
 public:
  /// Some pages of one head.
  struct Block {
    const Segment* segment;
    HeadId head;
    SlotRange pages;
  };

  /// The buffers must last until Stop.
  void Start(size_t blocks, std::span<std::byte* const> buffers, std::function<Block(size_t index)> locate);
  /// Waits for a block, and returns its first page; or null if the stream has failed. The first thread to get a block
  /// checks it, while the others go on.
  std::byte* Await(size_t index);
  /// Some of the `rows` that attend to a block are done with it. After the last, its buffer takes another.
  void Release(size_t index, size_t done, size_t rows);
  bool has_failed() const { return has_failed_; }
  double TakeWaitedSeconds() { return waited_seconds_.exchange(0); }
  /// The first failure counts.
  void Fail(std::exception_ptr failure);
  /// Waits for the reads under way. Returns the failure, if any.
  std::exception_ptr Stop();

 private:
  struct Slot {
    size_t reading = 0;
    std::atomic<size_t> arrived = SIZE_MAX;
    std::atomic<size_t> rows_done = 0;
    std::atomic_flag is_checked;
  };

  // For these, `queue_mutex_` is held.
  void Submit(size_t index);
  void Collect(std::chrono::microseconds patience);

  std::span<std::byte* const> buffers_;
  std::function<Block(size_t)> locate_;
  std::array<Slot, ReadQueue::kMostReads> slots_;
  std::mutex queue_mutex_;
  ReadQueue queue_;
  size_t blocks_ = 0;
  Stopwatch watch_;
  std::atomic<double> waited_seconds_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_ = nullptr;  // Set by the thread that set `has_failed_`.
};

}  // namespace kvsift
