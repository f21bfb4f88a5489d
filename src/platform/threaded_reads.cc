#include "platform/threaded_reads.h"

namespace kvsift {
namespace {

/// An SSD needs a few reads at once to reach its speed.
constexpr size_t kReadingThreads = 4;

}  // namespace

void ThreadedReads::Submit(size_t tag, const DiskRead& read) {
  while (workers_.size() < kReadingThreads) workers_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  std::unique_lock lock(mutex_);
  // So that no worker allocates.
  ended_.reserve(kMostPendingReads);
  waiting_.emplace_back(tag, read);
  ++pending_;
  lock.unlock();
  has_work_.notify_one();
}

void ThreadedReads::Collect(std::chrono::microseconds patience, std::vector<EndedRead>& ended) {
  if (pending_ == 0) return;
  std::unique_lock lock(mutex_);
  if (patience.count() > 0) has_ended_.wait_for(lock, patience, [&] { return !ended_.empty(); });
  ended.insert(ended.end(), ended_.begin(), ended_.end());
  pending_ -= ended_.size();
  ended_.clear();
}

void ThreadedReads::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    const auto [tag, read] = waiting_.front();
    waiting_.erase(waiting_.begin());
    lock.unlock();
    auto bytes = static_cast<int64_t>(read.needed);
    try {
      read.file->Read(read.offset, read.sectors, read.needed);
    } catch (const std::exception&) {
      bytes = -1;
    }
    lock.lock();
    ended_.push_back({tag, bytes});
    has_ended_.notify_one();
  }
}

}  // namespace kvsift
