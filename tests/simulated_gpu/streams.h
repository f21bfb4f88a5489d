#pragma once
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <vector>

namespace kvsift::simulated {

struct Access {
  const std::byte* begin;
  const std::byte* end;
  bool writes;
};

/// For each stream, how much of its work comes before.
using Moment = std::map<uint64_t, uint64_t>;

/// Work is done at once, but counts as pending until the host has waited for it. Whoever touches its memory meanwhile,
/// without having waited, stops the process. Not for concurrent use.
class Streams {
 public:
  uint64_t Open();
  void Close(uint64_t stream);

  /// `on_done` is called when the host learns that it is.
  void Queue(uint64_t stream, std::vector<Access> accesses, std::function<void()> on_done = {});
  /// For host memory that queued work is about to write: ends the earlier work that reads it.
  void EndReaders(const Access& access);
  Moment Now(uint64_t stream) const { return streams_.at(stream).after; }
  void Wait(uint64_t stream, const Moment& moment);

  void WaitOnHost(const Moment& moment);
  void TouchFromHost(const Access& access) const { Check(access, {}); }

 private:
  struct Work {
    uint64_t number;
    std::vector<Access> accesses;
    std::function<void()> on_done;
  };
  struct Stream {
    Moment after;
    std::deque<Work> pending;
  };

  void Check(const Access& access, const Moment& after) const;

  std::map<uint64_t, Stream> streams_;
  uint64_t opened_ = 0;
};

}  // namespace kvsift::simulated
