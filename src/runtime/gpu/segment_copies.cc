#include "runtime/gpu/segment_copies.h"

#include <algorithm>

namespace kvsift {
namespace {

/// Sooner, and texts that take turns would only displace each other.
constexpr uint64_t kMostIdlePasses = 32;

}  // namespace

void SegmentCopies::Age() {
  const std::scoped_lock lock(mutex_);
  ++passes_;
  copies_.remove_if(
      [&](const auto& copy) { return copy->segment.expired() || copy->used + kMostIdlePasses < passes_; });
}

std::shared_ptr<SegmentCopy> SegmentCopies::Find(const Segment& segment) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(copies_, &segment, [](const auto& copy) { return copy->segment.lock().get(); });
  if (found == copies_.end()) return nullptr;
  (*found)->used = passes_;
  return *found;
}

void SegmentCopies::Add(std::shared_ptr<SegmentCopy> copy) {
  const std::scoped_lock lock(mutex_);
  copy->used = passes_;
  // The latest go first, so those that stay are one run of the text.
  copies_.push_front(std::move(copy));
}

bool SegmentCopies::DropOne() {
  const std::scoped_lock lock(mutex_);
  const auto least = std::ranges::min_element(
      copies_, {}, [](const auto& copy) { return std::pair(copy.use_count() > 1, copy->used); });
  if (least == copies_.end() || least->use_count() > 1) return false;
  copies_.erase(least);
  return true;
}

size_t SegmentCopies::bytes() const {
  const std::scoped_lock lock(mutex_);
  size_t total = 0;
  for (const auto& copy : copies_) total += ggml_backend_buffer_get_size(copy->buffer.get());
  return total;
}

}  // namespace kvsift
