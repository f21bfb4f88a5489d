#pragma once
#include <cstddef>
#include <vector>

#include "hwy/aligned_allocator.h"
#include "kernels/page_layout.h"

namespace kvsift {

/// Entries on the heap, for a short while. They start as zeros, and count in no pool.
class LooseHead {
 public:
  LooseHead(const PageLayout& layout, size_t size, const Rope* rope)
      : storage_(DivideUp(size, kPageEntries) * layout.bytes()), head_{layout, nullptr, size, rope} {
    for (size_t at = 0; at < storage_.size(); at += layout.bytes()) pages_.push_back(&storage_[at]);
    head_.pages = pages_.data();
  }
  LooseHead(LooseHead&&) noexcept = default;

  const PagedHead& head() const { return head_; }

 private:
  hwy::AlignedVector<std::byte> storage_;
  std::vector<std::byte*> pages_;
  PagedHead head_;
};

}  // namespace kvsift
