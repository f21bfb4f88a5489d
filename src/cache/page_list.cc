#include "cache/page_list.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace kvsift {

PageList::PageList(const PageList& other) : pool_(other.pool_), page_bytes_(other.page_bytes_), pages_(other.pages_) {
  for (std::byte* page : pages_) pool_->Retain(page);
}

PageList& PageList::operator=(PageList other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(page_bytes_, other.page_bytes_);
  std::swap(pages_, other.pages_);
  return *this;
}

void PageList::PrepareWrite(size_t begin, size_t end) {
  for (size_t index = begin; index < std::min(end, pages_.size()); ++index) {
    if (!pool_->IsShared(pages_[index])) continue;
    std::byte* copy = pool_->Allocate(page_bytes_);
    std::memcpy(copy, pages_[index], page_bytes_);
    pool_->Release(std::exchange(pages_[index], copy));
  }
  // Room first, so that a page is never allocated and then lost.
  if (pages_.capacity() < end) pages_.reserve(2 * end);
  while (pages_.size() < end) pages_.push_back(pool_->Allocate(page_bytes_));
}

void PageList::Truncate(size_t pages) {
  for (; pages_.size() > pages; pages_.pop_back()) pool_->Release(pages_.back());
}

}  // namespace kvsift
