#include "platform/read_queue.h"

#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <utility>

namespace kvsift {

ReadQueue::~ReadQueue() {
  if (context_ != 0) syscall(SYS_io_destroy, context_);
}

bool ReadQueue::Submit(size_t tag, const DiskRead& read) {
  if (context_ == 0) syscall(SYS_io_setup, kMostReads, &context_);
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
  reads_[tag] = read;
  ++pending_;
  return true;
}

void ReadQueue::Collect(std::chrono::microseconds patience, const std::function<void(size_t)>& on_done) {
  if (pending_ == 0) return;
  std::array<io_event, kMostReads> events{};
  timespec timeout{0, std::chrono::nanoseconds(patience).count()};
  const long count = syscall(SYS_io_getevents, context_, 1, events.size(), events.data(), &timeout);
  if (count <= 0) return;
  pending_ -= count;
  for (const io_event& event : std::span(events).first(count)) {
    // A second try either succeeds or names the cause.
    if (const DiskRead& read = reads_[event.data]; std::cmp_less(event.res, read.needed))
      read.file->Read(read.offset, read.sectors, read.needed);
    on_done(event.data);
  }
}

}  // namespace kvsift
