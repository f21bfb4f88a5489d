#pragma once
#include <array>
#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <span>

#include "base/read_queue.h"
#include "cache/spill/segment.h"

namespace kvsift {

/// Reads numbered blocks in order into a ring of buffers, as far ahead as the ring allows. Nothing throws: a failure
/// ends the stream. Safe to use from several threads.
class BlockStream {
 public:
  /// The first pages of a head's block.
  struct Block {
    const Segment* segment;
    size_t head;
    size_t pages;
  };

  /// The buffers must last until Stop.
  void Start(size_t blocks, std::span<std::byte* const> buffers, std::function<Block(size_t index)> locate);
  /// Waits for a block, and returns its first page; or null if the stream has failed. The first thread to get a block
  /// checks it, while the others go on.
  std::byte* Await(size_t index);
  /// Frees the oldest block's buffer for another.
  void Release();
  bool has_failed() const { return has_failed_; }
  /// The first failure counts.
  void Fail(std::exception_ptr failure);
  /// Waits for the reads under way. Returns the failure, if any.
  std::exception_ptr Stop();

 private:
  struct Slot {
    size_t reading = 0;
    std::atomic<size_t> arrived = SIZE_MAX;
    std::atomic_flag is_checked;
  };

  // For these, `queue_mutex_` is held.
  void SubmitNext();
  void Collect(std::chrono::microseconds patience);

  std::span<std::byte* const> buffers_;
  std::function<Block(size_t)> locate_;
  std::array<Slot, ReadQueue::kMostReads> slots_;
  std::mutex queue_mutex_;
  ReadQueue queue_;
  size_t blocks_ = 0;
  size_t next_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_ = nullptr;  // Set by the thread that set `has_failed_`.
};

}  // namespace kvsift
