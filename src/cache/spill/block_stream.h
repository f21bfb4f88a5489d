#pragma once
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <stop_token>
#include <thread>
#include <vector>

namespace kvsift {

/// Reads numbered blocks in order into a ring of buffers, on threads of its own, as far ahead as the ring allows.
/// Safe to use from several threads.
class BlockStream {
 public:
  /// Fills `buffer`, and returns where in it the block starts.
  using Read = std::function<std::byte*(size_t block, std::byte* buffer)>;

  /// The buffers must last until Stop.
  void Start(size_t blocks, std::span<std::byte* const> buffers, Read read);
  /// Waits for a block. Null: the stream has failed.
  std::byte* Await(size_t block);
  /// Frees the oldest block's buffer for another.
  void Release();
  /// The first failure counts.
  void Fail(std::exception_ptr failure);
  /// Waits for the reads under way. Returns the failure, if any.
  std::exception_ptr Stop();

 private:
  struct Slot {
    size_t block;
    std::byte* start;
  };

  void Work(const std::stop_token& stop);
  bool CanRead() const { return !failure_ && next_ < std::min(blocks_, released_ + buffers_.size()); }

  std::mutex mutex_;
  std::condition_variable_any wanted_;
  std::condition_variable arrived_;
  std::span<std::byte* const> buffers_;
  std::vector<Slot> slots_;
  Read read_;
  size_t blocks_ = 0;
  size_t next_ = 0;
  size_t released_ = 0;
  size_t reading_ = 0;
  std::exception_ptr failure_ = nullptr;
  std::vector<std::jthread> readers_;  // Last, so that they end first.
};

}  // namespace kvsift
