#include "cache/attention/block_stream.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace kvsift {
namespace {

using std::chrono::microseconds;

/// Waking a thread can take as long as an SSD takes for a block, so one never sleeps for less than this.
constexpr microseconds kLeastNap(150);
constexpr microseconds kMostNap(1000);
/// With few buffers, it sleeps only after waiting this long.
constexpr double kSpinSeconds = 0.002;

}  // namespace

void BlockStream::Start(size_t blocks, std::span<std::byte* const> buffers, std::function<Block(size_t)> locate) {
  const std::scoped_lock lock(queue_mutex_);
  for (Slot& slot : slots_) slot.arrived = SIZE_MAX;
  buffers_ = buffers;
  locate_ = std::move(locate);
  blocks_ = blocks;
  watch_ = Stopwatch();
  for (size_t index = 0; index < buffers.size(); ++index) Submit(index);
}

void BlockStream::Submit(size_t index) try {
  if (index >= blocks_ || has_failed_) return;
  const size_t tag = index % buffers_.size();
  Slot& slot = slots_[tag];
  const Block block = locate_(slot.reading = index);
  slot.rows_done = 0;
  slot.is_checked.clear();
  if (!queue_.Submit(tag, block.segment->Locate(block.head, block.pages, buffers_[tag]))) slot.arrived = index;
} catch (...) {
  Fail(std::current_exception());
}

void BlockStream::Collect(microseconds patience) try {
  queue_.Collect(patience, [this](size_t tag) { slots_[tag].arrived = slots_[tag].reading; });
} catch (...) {
  Fail(std::current_exception());
}

std::byte* BlockStream::Await(size_t index) {
  Slot& slot = slots_[index % buffers_.size()];
  const auto is_over = [&] {
    if (const std::unique_lock lock(queue_mutex_, std::try_to_lock); lock && slot.arrived != index) Collect({});
    return slot.arrived == index || has_failed_;
  };
  if (slot.arrived != index && !is_over()) {
    // A thread that spins takes the CPU from whatever else serves the disk, as in a virtual machine. While a quarter
    // of the buffers fill, the disk still has the others to work on.
    const std::chrono::duration<double> quarter(watch_.seconds() * static_cast<double>(buffers_.size()) /
                                                static_cast<double>(4 * (index + buffers_.size())));
    const Stopwatch watch;
    do {
      if (quarter >= kLeastNap || watch.seconds() > kSpinSeconds) {
        std::this_thread::sleep_for(std::clamp(std::chrono::duration_cast<microseconds>(quarter), kLeastNap, kMostNap));
      } else {
        std::this_thread::yield();
      }
    } while (!is_over());
    waited_seconds_ += watch.seconds();
  }
  if (has_failed_) return nullptr;
  const Block block = locate_(index);
  const DiskRead read = block.segment->Locate(block.head, block.pages, buffers_[index % buffers_.size()]);
  std::byte* pages = &read.sectors[read.needed - block.pages.size() * block.segment->page_bytes(block.head)];
  try {
    if (!slot.is_checked.test_and_set()) block.segment->Check(block.head, block.pages, pages);
  } catch (...) {
    Fail(std::current_exception());
  }
  return pages;
}

void BlockStream::Release(size_t index, size_t done, size_t rows) {
  if (slots_[index % buffers_.size()].rows_done.fetch_add(done) + done < rows) return;
  // The holder is only polling, unless the disk is slow.
  std::unique_lock lock(queue_mutex_, std::defer_lock);
  while (!lock.try_lock()) std::this_thread::yield();
  Submit(index + buffers_.size());
}

void BlockStream::Fail(std::exception_ptr failure) {
  if (!has_failed_.exchange(true)) failure_ = std::move(failure);
}

std::exception_ptr BlockStream::Stop() {
  const std::scoped_lock lock(queue_mutex_);
  while (queue_.pending() > 0) Collect(kMostNap);
  has_failed_ = false;
  return std::exchange(failure_, nullptr);
}

}  // namespace kvsift
