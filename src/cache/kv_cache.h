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

/// Before it goes, the entry in slot `from` is averaged into the one in slot `into`, which stays.
struct Merge {
  uint32_t from;
  uint32_t into;
};

/// What a method decided for one head.
struct HeadEdit {
  std::optional<std::vector<uint32_t>> kept;  // The slots that stay, ascending. Unset: all.
  std::vector<Merge> merges = {};             // Ordered by `into`.
  std::vector<float> scores = {};             // To store with the entries, one per slot.
};

/// What a forward pass records beside keys and values.
struct Recording {
  bool queries = false;
  bool mass = false;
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
  /// Only if the shape has notes.
  EntryNotes& Notes(HeadId id, size_t slot) const {
    return reinterpret_cast<EntryNotes*>(heads_[id.index].notes.data()[slot / kNotesPerPage])[slot % kNotesPerPage];
  }

  size_t tokens_seen() const { return tokens_seen_; }
  size_t entries() const;
  size_t longest_head() const;
  size_t bytes() const;

  /// Adds a tagged slot per token to every head, for a forward pass to fill. If it throws, no entry has changed.
  /// The window of queries is freed unless the pass records them.
  void Extend(size_t tokens, int32_t first_position, Recording recording);
  bool records_mass() const { return records_mass_; }
  /// Takes back the newest tokens, which every head must still hold.
  void Retract(size_t tokens);
  /// Takes one edit per head and frees the pages left over. If it throws MemoryError, no entry has changed.
  void Apply(const std::vector<HeadEdit>& edits, const ParallelFor& parallel);

  /// Gives each head's entries consecutive positions that end just before `end`, and rotates their keys to match.
  /// The first `lasting` entries, at most a page, are rotated from a copy of themselves, so that their rounding
  /// errors do not add up; they must never be evicted. If it throws, no entry has changed.
  void Renumber(int32_t end, size_t lasting, const ParallelFor& parallel);
  /// Whether Renumber would move none but the first `lasting` entries.
  bool IsConsecutiveAfter(size_t lasting, int32_t end) const;

  /// Remembers each head's length, as that at which a prompt ended.
  void MarkPromptEnd();
  size_t prompt_entries(HeadId id) const { return heads_[id.index].prompt_entries; }

  /// How many of the newest tokens have their queries in the window.
  size_t recorded_queries() const { return recorded_queries_; }
  std::byte* QueryRow(size_t layer, size_t source, size_t query_head) const;
  void ForgetQueries();
  void ResizeQueryWindow(size_t tokens);

 private:
  struct Head {
    PageList pages;
    PageList notes;
    PageList original;  // The first page as it was before Renumber, and how many of its entries last.
    size_t original_entries = 0;
    size_t size = 0;
    size_t prompt_entries = 0;

    void FreeSparePages();
  };

  void PrepareNotes(Head& head, size_t begin, size_t end) const;
  void Edit(HeadId id, const HeadEdit& edit);
  void RenumberHead(HeadId id, int32_t end);

  CacheShape shape_;
  std::shared_ptr<PagePool> pool_;
  std::vector<HeadId> ids_;
  std::vector<size_t> first_head_;
  std::vector<Head> heads_;
  std::vector<PageList> queries_;  // Per layer, one page that is a ring of tokens.
  size_t tokens_seen_ = 0;
  size_t recorded_queries_ = 0;
  bool records_mass_ = false;
};

}  // namespace kvsift
