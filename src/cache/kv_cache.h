#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/parallel.h"
#include "cache/page_list.h"
#include "cache/shape.h"

namespace kvsift {

/// A KV head. `index` counts the heads of all layers.
struct HeadId {
  size_t layer;
  size_t head;
  size_t index;
};

/// What a method decided for one head.
struct HeadEdit {
  std::optional<std::vector<uint32_t>> kept;  // The slots that stay, ascending. Unset: all.
};

/// One sequence's keys and values. Every head has its own length. A copy is a fork: it shares the pages.
class KvCache {
 public:
  KvCache(CacheShape shape, std::shared_ptr<PagePool> pool);

  const CacheShape& shape() const { return shape_; }
  const PagePool& pool() const { return *pool_; }
  const std::vector<HeadId>& head_ids() const { return ids_; }
  HeadId Id(size_t layer, size_t head) const { return ids_[first_head_[layer] + head]; }
  PagedHead Pages(HeadId id) const {
    return {shape_.layout(id.layer), heads_[id.index].pages.data(), heads_[id.index].size};
  }

  size_t tokens_seen() const { return tokens_seen_; }
  size_t entries() const;
  size_t bytes() const;

  /// Adds a tagged slot per token to every head, for a forward pass to fill. If it throws, no entry has changed.
  /// Without `record_queries`, the window of queries is freed.
  void Extend(size_t tokens, int32_t first_position, bool record_queries);
  /// Takes back the newest Extend.
  void Retract(size_t tokens);
  /// Takes one edit per head and frees the pages left over. If it throws, no entry has changed.
  void Apply(const std::vector<HeadEdit>& edits, const ParallelFor& parallel);

  /// How many of the newest tokens have their queries in the window.
  size_t recorded_queries() const { return recorded_queries_; }
  std::byte* QueryRow(size_t layer, size_t source, size_t query_head) const;
  void ForgetQueries();

 private:
  struct Head {
    PageList pages;
    size_t size = 0;

    void FreeSparePages() { pages.Truncate(DivideUp(size, kPageEntries)); }
  };

  CacheShape shape_;
  std::shared_ptr<PagePool> pool_;
  std::vector<HeadId> ids_;
  std::vector<size_t> first_head_;
  std::vector<Head> heads_;
  std::vector<PageList> queries_;  // Per layer, one page that is a ring of tokens.
  size_t tokens_seen_ = 0;
  size_t recorded_queries_ = 0;
};

}  // namespace kvsift
