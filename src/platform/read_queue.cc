#include "platform/read_queue.h"

#include <atomic>
#include <utility>

namespace kvsift {
namespace {

std::atomic<double> paced_seconds_per_byte = 0;

}  // namespace

void ReadQueue::Pace(double bytes_per_second) {
  paced_seconds_per_byte = bytes_per_second > 0 ? 1 / bytes_per_second : 0;
}

bool ReadQueue::Submit(size_t tag, const DiskRead& read) {
  const std::chrono::duration<double> paced(paced_seconds_per_byte * static_cast<double>(read.sectors.size()));
  last_due_ = std::max(last_due_, Clock::now()) + std::chrono::duration_cast<Clock::duration>(paced);
  try {
    if (!kernel_.Submit(tag, read)) threads_.Submit(tag, read);
  } catch (const std::system_error&) {
    read.file->Read(read.offset, read.sectors, read.needed);
    return false;
  }
  reads_[tag] = {read, last_due_};
  ++pending_;
  return true;
}

void ReadQueue::Collect(std::chrono::microseconds patience, const std::function<void(size_t)>& on_done) {
  kernel_.Collect(patience, ended_);
  threads_.Collect(patience, ended_);
  for (size_t index = 0; index < ended_.size();) {
    const auto [tag, bytes] = ended_[index];
    if (reads_[tag].due > Clock::now()) {
      ++index;
      continue;
    }
    ended_.erase(ended_.begin() + static_cast<ptrdiff_t>(index));
    --pending_;
    // A second try either succeeds or names the cause.
    if (const DiskRead& read = reads_[tag].read; std::cmp_less(bytes, read.needed))
      read.file->Read(read.offset, read.sectors, read.needed);
    on_done(tag);
  }
}

}  // namespace kvsift
