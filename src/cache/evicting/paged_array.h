#pragma once
#include <algorithm>
#include <span>

#include "base/arithmetic.h"
#include "cache/page_list.h"

namespace kvsift {

/// Items in pages that count towards the cache's memory. A copy shares them until it writes.
template <typename Item, size_t kPerPage>
class PagedArray {
 public:
  explicit PagedArray(std::shared_ptr<PagePool> pool) : pages_(std::move(pool), kPerPage * sizeof(Item)) {}

  size_t size() const { return size_; }
  size_t bytes() const { return pages_.bytes(); }
  Item& operator[](size_t index) const {
    return reinterpret_cast<Item*>(pages_.data()[index / kPerPage])[index % kPerPage];
  }
  std::vector<Item> Read() const {
    std::vector<Item> items(size_);
    for (size_t i = 0; i < size_; ++i) items[i] = (*this)[i];
    return items;
  }

  /// Makes the items [begin, end) writable. Nothing else allocates.
  void PrepareWrite(size_t begin, size_t end) {
    if (begin < end) pages_.PrepareWrite(begin / kPerPage, DivideUp(end, kPerPage));
  }
  void Resize(size_t size, Item fill = {}) {
    while (size_ < size) (*this)[size_++] = fill;
    pages_.Truncate(DivideUp(size_ = size, kPerPage));
  }
  /// Keeps the items at `kept`, which ascends and may run past the end. Those before `first` are in place.
  void Compact(std::span<const uint32_t> kept, size_t first) {
    const size_t count = std::ranges::lower_bound(kept, size_) - kept.begin();
    for (size_t i = first; i < count; ++i) (*this)[i] = (*this)[kept[i]];
    Resize(count);
  }

 private:
  PageList pages_;
  size_t size_ = 0;
};

}  // namespace kvsift
