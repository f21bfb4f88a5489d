#pragma once
#include <cstddef>
#include <memory>
#include <vector>

#include "cache/page_pool.h"

namespace kvsift {

/// Pages of one size, in order. A copy shares them until it writes.
class PageList {
 public:
  PageList(std::shared_ptr<PagePool> pool, size_t page_bytes) : pool_(std::move(pool)), page_bytes_(page_bytes) {}
  PageList(const PageList& other);
  PageList(PageList&&) noexcept = default;
  PageList& operator=(PageList other) noexcept;
  ~PageList() { Truncate(0); }

  /// Makes pages [begin, end) exist and belong to this list alone. If it throws, no content has changed.
  void PrepareWrite(size_t begin, size_t end);
  void Truncate(size_t pages);

  std::byte* const* data() const { return pages_.data(); }
  size_t bytes() const { return pages_.size() * page_bytes_; }

 private:
  std::shared_ptr<PagePool> pool_;
  size_t page_bytes_;
  std::vector<std::byte*> pages_;
};

}  // namespace kvsift
