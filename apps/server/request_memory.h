#pragma once
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <string_view>

namespace kvsift::server {

/// The one limit on what requests hold beside their caches: their bodies, and all that is made from those.
/// Small requests have a share of their own, so that large ones never keep them waiting.
class RequestMemory {
 public:
  /// A request waits up to `patience` for its turn.
  RequestMemory(size_t limit, std::chrono::seconds patience);

  /// One request's part. Each call throws Unavailable if others hold too much, InputError if no wait would help, or
  /// Cancelled.
  class Lease {
   public:
    explicit Lease(RequestMemory& memory) : memory_(memory) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    /// For a body of this size. Only what has arrived counts, so a slow sender holds little.
    void HoldBody(size_t bytes);
    /// For making a prompt or a reply of a file, or of JSON.
    void HoldWorkOnFile(std::string_view body);
    void HoldWorkOnJson(std::string_view body);
    /// For a text that a file in the body has become, on top.
    void HoldWorkOnText(std::string_view text);
    /// For work that the body's size does not foretell, on top.
    void HoldMore(size_t bytes) { HoldWork(estimate_ += bytes); }
    /// For what several replies to it will keep, on top.
    void HoldCopies(size_t replies);
    /// Gives back all but what those replies keep.
    void EndWork(size_t replies);

   private:
    void HoldWork(size_t bytes);

    RequestMemory& memory_;
    size_t body_ = 0;
    size_t work_ = 0;
    size_t estimate_ = 0;  // Of the work for one reply.
    size_t share_ = 0;     // That `work_` is taken from.
  };

 private:
  struct Share {
    size_t capacity;
    size_t used = 0;
  };

  const size_t limit_;
  const std::chrono::seconds patience_;
  std::mutex mutex_;
  std::condition_variable freed_;
  Share bodies_;
  std::array<Share, 2> work_;  // Small, and large.
};

}  // namespace kvsift::server
