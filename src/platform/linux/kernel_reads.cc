#include "platform/kernel_reads.h"

#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace kvsift {

KernelReads::~KernelReads() {
  if (context_ != 0) syscall(SYS_io_destroy, context_);
}

bool KernelReads::Submit(size_t tag, const DiskRead& read) {
  // Through the page cache, the call would return only when it is done.
  if (!read.file->is_direct()) return false;
  if (context_ == 0) syscall(SYS_io_setup, kMostPendingReads, &context_);
  iocb request{.aio_data = tag,
               .aio_lio_opcode = IOCB_CMD_PREAD,
               .aio_fildes = static_cast<uint32_t>(read.file->descriptor()),
               .aio_buf = reinterpret_cast<uintptr_t>(read.sectors.data()),
               .aio_nbytes = read.sectors.size(),
               .aio_offset = static_cast<int64_t>(read.offset)};
  if (iocb* address = &request; context_ == 0 || syscall(SYS_io_submit, context_, 1, &address) != 1) return false;
  ++pending_;
  return true;
}

void KernelReads::Collect(std::chrono::microseconds patience, std::vector<EndedRead>& ended) {
  if (pending_ == 0) return;
  std::array<io_event, kMostPendingReads> events{};
  timespec timeout{0, std::chrono::nanoseconds(patience).count()};
  const long count = syscall(SYS_io_getevents, context_, 1, events.size(), events.data(), &timeout);
  for (long index = 0; index < count; ++index, --pending_) ended.push_back({events[index].data, events[index].res});
}

}  // namespace kvsift
