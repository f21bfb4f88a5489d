#pragma once
#include <vector>

#include "cache/page_list.h"
#include "cache/token_cache.h"

namespace kvsift {

/// For each head on the host that grows with the text, one entry per full page: the mean of its keys and of its values.
/// The first page is given its first entry instead, since attention's sink would vanish in a mean.
/// It holds while the cache only grows.
class PageMeans {
 public:
  explicit PageMeans(const TokenCache& cache);

  /// For a cache with this many entries in each head.
  static size_t BytesFor(const CacheShape& shape, size_t entries);

  /// Adds the pages that have filled since, as far as `most_bytes` in all allow. Throws MemoryError or DiskError.
  void Update(const TokenCache& cache, size_t most_bytes, const ParallelFor& parallel);
  PagedHead Of(HeadId id) const {
    return {heads_[id.index].layout, heads_[id.index].pages.data(), heads_[id.index].size};
  }
  size_t bytes() const;

 private:
  struct Head {
    PageLayout layout;
    PageList pages;
    size_t size = 0;
  };

  /// The page starts at `first_slot` of `entries`.
  void Add(HeadId id, const PagedHead& entries, size_t first_slot);
  void Extend(const TokenCache& cache, HeadId id, size_t size);

  std::vector<Head> heads_;
};

}  // namespace kvsift
