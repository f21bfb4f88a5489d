#pragma once
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

namespace kvsift::server {

/// Starts a thread for each connection, up to a limit. One that lasted would keep the stack and the C library's cache
/// of small blocks that a chat template has filled, and a large pool's come to megabytes.
class ConnectionThreads {
 public:
  explicit ConnectionThreads(size_t most) : most_(most) {}

  /// If the system has no thread to spare, it waits for one that runs. False if none does.
  bool Serve(std::function<void()> connection) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(connection));
    if (running_ == most_) return true;
    try {
      std::thread([this] { Work(); }).detach();
      ++running_;
    } catch (const std::system_error&) {
      if (running_ == 0) waiting_.clear();
    }
    return running_ > 0;
  }

  void AwaitAll() {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [this] { return running_ == 0; });
  }

 private:
  void Work() {
    std::unique_lock lock(mutex_);
    for (; !waiting_.empty(); lock.lock()) {
      const std::function<void()> connection = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      connection();
    }
    --running_;
    ended_.notify_all();
  }

  const size_t most_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::deque<std::function<void()>> waiting_;
  size_t running_ = 0;
};

}  // namespace kvsift::server
