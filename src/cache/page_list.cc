#include "cache/page_list.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace kvsift {

PageList::PageList(const PageList& other)
    : pool_(other.pool_),
      page_bytes_(other.page_bytes_),
      pages_(other.pages_),
      short_pages_(other.short_pages_),
      short_bytes_(other.short_bytes_) {
  for (std::byte* page : pages_) pool_->Retain(page);
}

PageList& PageList::operator=(PageList other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(page_bytes_, other.page_bytes_);
  std::swap(pages_, other.pages_);
  std::swap(short_pages_, other.short_pages_);
  std::swap(short_bytes_, other.short_bytes_);
  return *this;
}

void PageList::Replace(size_t index, size_t bytes, const Copier& copy) {
  std::byte* page = pool_->Allocate(bytes);
  copy(pages_[index], page);
  pool_->Release(std::exchange(pages_[index], page));
}

void PageList::ShortenNext(size_t bytes, const Copier& copy) {
  Replace(short_pages_, bytes, copy);
  short_bytes_ = bytes;
  ++short_pages_;
}

void PageList::LengthenLast(const Copier& copy) {
  Replace(short_pages_ - 1, page_bytes_, copy);
  --short_pages_;
}

void PageList::PrepareWrite(size_t begin, size_t end) {
  for (size_t index = begin; index < std::min(end, pages_.size()); ++index) {
    if (!pool_->IsShared(pages_[index])) continue;
    Replace(index, page_bytes_, [this](const std::byte* from, std::byte* to) { std::memcpy(to, from, page_bytes_); });
  }
  // Room first, so that a page is never allocated and then lost.
  if (pages_.capacity() < end) pages_.reserve(2 * end);
  while (pages_.size() < end) pages_.push_back(pool_->Allocate(page_bytes_));
}

PageList PageList::Slice(size_t begin, size_t end) const {
  PageList slice(pool_, page_bytes_);
  slice.pages_.assign(pages_.data() + begin, pages_.data() + end);
  for (std::byte* page : slice.pages_) pool_->Retain(page);
  return slice;
}

void PageList::DropFirst(size_t pages) {
  for (size_t index = 0; index < pages; ++index) pool_->Release(pages_[index]);
  pages_.erase(pages_.begin(), pages_.begin() + static_cast<std::ptrdiff_t>(pages));
}

void PageList::Prepend(PageList first) {
  pages_.insert(pages_.begin(), first.pages_.begin(), first.pages_.end());
  first.pages_.clear();
}

void PageList::Truncate(size_t pages) {
  for (; pages_.size() > pages; pages_.pop_back()) pool_->Release(pages_.back());
  if (pages_.size() < pages_.capacity() / 3) pages_.shrink_to_fit();
}

}  // namespace kvsift
