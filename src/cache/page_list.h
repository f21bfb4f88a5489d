#pragma once
#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "cache/page_pool.h"

namespace kvsift {

/// Pages in order, of one size but for some shortened ones at the start. A copy shares them until it writes.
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
  /// For these three, none may be short.
  PageList Slice(size_t begin, size_t end) const;
  void DropFirst(size_t pages);
  void Prepend(PageList first);

  /// Each replaces one page with one of the other size, which `copy` fills. A short page is never written again.
  using Copier = std::function<void(std::byte* from, std::byte* to)>;
  void ShortenNext(size_t bytes, const Copier& copy);
  void LengthenLast(const Copier& copy);
  size_t size() const { return pages_.size(); }
  size_t short_pages() const { return short_pages_; }

  std::byte* const* data() const { return pages_.data(); }
  size_t bytes() const { return (pages_.size() - short_pages_) * page_bytes_ + short_pages_ * short_bytes_; }

 private:
  void Replace(size_t index, size_t bytes, const Copier& copy);

  std::shared_ptr<PagePool> pool_;
  size_t page_bytes_;
  std::vector<std::byte*> pages_;
  size_t short_pages_ = 0;
  size_t short_bytes_ = 0;
};

}  // namespace kvsift
