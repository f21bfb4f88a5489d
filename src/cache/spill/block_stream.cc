#include "cache/spill/block_stream.h"

#include <utility>

namespace kvsift {
namespace {

/// A disk reaches its speed only with several reads under way.
constexpr size_t kReaders = 4;

}  // namespace

void BlockStream::Start(size_t blocks, std::span<std::byte* const> buffers, Read read) {
  const std::scoped_lock lock(mutex_);
  while (readers_.size() < kReaders) readers_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  slots_.assign(buffers.size(), {SIZE_MAX, nullptr});
  buffers_ = buffers;
  read_ = std::move(read);
  blocks_ = blocks;
  next_ = released_ = 0;
  wanted_.notify_all();
}

void BlockStream::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (wanted_.wait(lock, stop, [&] { return CanRead(); })) {
    const size_t block = next_++;
    ++reading_;
    lock.unlock();
    std::byte* start = nullptr;
    try {
      start = read_(block, buffers_[block % buffers_.size()]);
    } catch (...) {
      Fail(std::current_exception());
    }
    lock.lock();
    slots_[block % slots_.size()] = {block, start};
    --reading_;
    arrived_.notify_all();
  }
}

std::byte* BlockStream::Await(size_t block) {
  std::unique_lock lock(mutex_);
  const Slot& slot = slots_[block % slots_.size()];
  arrived_.wait(lock, [&] { return failure_ || slot.block == block; });
  return failure_ ? nullptr : slot.start;
}

void BlockStream::Release() {
  const std::scoped_lock lock(mutex_);
  ++released_;
  wanted_.notify_one();
}

void BlockStream::Fail(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  arrived_.notify_all();
}

std::exception_ptr BlockStream::Stop() {
  std::unique_lock lock(mutex_);
  blocks_ = 0;
  arrived_.wait(lock, [&] { return reading_ == 0; });
  return std::exchange(failure_, nullptr);
}

}  // namespace kvsift
