#include "platform/read_queue.h"

#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <utility>

namespace kvsift {
namespace {

std::atomic<double> paced_seconds_per_byte = 0;

}  // namespace

void ReadQueue::Pace(double bytes_per_second) {
  paced_seconds_per_byte = bytes_per_second > 0 ? 1 / bytes_per_second : 0;
}

ReadQueue::~ReadQueue() {
  if (context_ != 0) syscall(SYS_io_destroy, context_);
}

bool ReadQueue::Submit(size_t tag, const DiskRead& read) {
  if (context_ == 0) syscall(SYS_io_setup, kMostReads, &context_);
  const std::chrono::duration<double> paced(paced_seconds_per_byte * static_cast<double>(read.sectors.size()));
  last_due_ = std::max(last_due_, Clock::now()) + std::chrono::duration_cast<Clock::duration>(paced);
  iocb request{.aio_data = tag,
               .aio_lio_opcode = IOCB_CMD_PREAD,
               .aio_fildes = static_cast<uint32_t>(read.file->descriptor()),
               .aio_buf = reinterpret_cast<uintptr_t>(read.sectors.data()),
               .aio_nbytes = read.sectors.size(),
               .aio_offset = static_cast<int64_t>(read.offset)};
  if (iocb* address = &request; context_ == 0 || syscall(SYS_io_submit, context_, 1, &address) != 1) {
    read.file->Read(read.offset, read.sectors, read.needed);
    return false;
  }
  reads_[tag] = {read, last_due_};
  ++pending_;
  return true;
}

void ReadQueue::Collect(std::chrono::microseconds patience, const std::function<void(size_t)>& on_done) {
  if (pending_ == 0) return;
  std::array<io_event, kMostReads> events{};
  timespec timeout{0, std::chrono::nanoseconds(patience).count()};
  const long count = syscall(SYS_io_getevents, context_, 1, events.size(), events.data(), &timeout);
  for (long index = 0; index < count; ++index) {
    ended_.push_back(events[index].data);
    reads_[ended_.back()].result = events[index].res;
  }
  for (size_t index = 0; index < ended_.size();) {
    const size_t tag = ended_[index];
    if (reads_[tag].due > Clock::now()) {
      ++index;
      continue;
    }
    ended_.erase(ended_.begin() + static_cast<ptrdiff_t>(index));
    --pending_;
    // A second try either succeeds or names the cause.
    if (const DiskRead& read = reads_[tag].read; std::cmp_less(reads_[tag].result, read.needed))
      read.file->Read(read.offset, read.sectors, read.needed);
    on_done(tag);
  }
}

}  // namespace kvsift
