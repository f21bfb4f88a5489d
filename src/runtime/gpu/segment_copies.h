#pragma once
#include <list>
#include <memory>
#include <mutex>

#include "cache/full/segment.h"
#include "ggml-cpp.h"

namespace kvsift {

/// A whole span's keys and values on a GPU, for the layers there. The segment keeps its own home.
struct SegmentCopy {
  std::weak_ptr<const Segment> segment;
  PagePool::Lease lease;
  ggml_backend_buffer_ptr buffer;
  uint64_t used = 0;
};

/// The copies that fill a GPU's spare room, so that passes need not send those entries. Any may go at any time, unless
/// a pass holds it. Safe to use from several threads.
class SegmentCopies {
 public:
  /// Before a pass looks for its own. It drops those that have long been unused.
  void Age();
  std::shared_ptr<SegmentCopy> Find(const Segment& segment);
  void Add(std::shared_ptr<SegmentCopy> copy);
  /// Returns whether there was one.
  bool DropOne();
  size_t bytes() const;

 private:
  mutable std::mutex mutex_;
  std::list<std::shared_ptr<SegmentCopy>> copies_;
  uint64_t passes_ = 0;
};

}  // namespace kvsift
