#pragma once
#include <map>
#include <string>

#include "cache/entries.h"
#include "cache/evicting/paged_array.h"
#include "cache/evicting/token_ring.h"

namespace kvsift {

inline constexpr size_t kTableFloatsPerPage = 128;

/// What a forward pass records beside keys and values.
struct Recording {
  bool rings = false;  // Queries and inputs, as far as the cache has rings for them.
  bool mass = false;
};

/// Floats that have been gathered about each head for a method.
struct SignalTable {
  bool follows_entries;  // It has a float per slot, which moves and goes with its entry. Otherwise it holds sums.
  std::vector<PagedArray<float, kTableFloatsPerPage>> heads;
  size_t end = 0;  // The tokens before this one have been dealt with.

  /// Sets the floats from slot `first` on, and any that were skipped to NaN; or else adds to the sums.
  /// Several threads may record different heads.
  void Record(size_t head, size_t first, std::span<const float> values);
};

/// All that a cache holds for methods beside its entries. It follows those as they come and go.
class SignalStore {
 public:
  SignalStore(const CacheShape& shape, size_t heads, const std::shared_ptr<PagePool>& pool);

  size_t bytes() const;
  bool has_notes() const { return !notes_.empty(); }
  EntryNotes& notes(HeadId id, size_t slot) const { return notes_[id.index][slot]; }
  /// In the pass under way.
  bool records_mass() const { return records_mass_; }
  void DropNotes() { notes_.clear(); }
  /// Makes them those of new entries.
  void ResetNotes();

  void ForgetRings() { ResizeRings(queries.capacity(), inputs.capacity()); }
  /// Also forgets them.
  void ResizeRings(size_t query_tokens, size_t input_tokens) {
    queries.Resize(query_tokens);
    inputs.Resize(input_tokens);
  }
  /// The table of that name, which starts empty.
  SignalTable& OpenTable(const std::string& key, bool follows_entries);

  // As in LayerStore. The rings are freed unless the pass records them.
  void Reserve(size_t tokens, Recording recording);
  void Append(size_t tokens, Recording recording);
  void DropNewest(size_t tokens);
  void PrepareEdit(HeadId id, const HeadEdit& edit);
  void Edit(HeadId id, const HeadEdit& edit);
  void Save(SectionWriter& out, std::span<const HeadId> ids, size_t tokens) const;
  /// `sizes` are the heads'.
  void Load(const SectionReader& in, std::span<const HeadId> ids, std::span<const size_t> sizes, size_t tokens);

  TokenRing queries;  // A row has all the query heads'.
  TokenRing inputs;
  std::map<std::string, SignalTable> tables;
  std::vector<size_t> prompt_entries;  // Each head's size when the last prompt ended.

 private:
  std::shared_ptr<PagePool> pool_;
  std::vector<PagedArray<EntryNotes, kNotesPerPage>> notes_;
  bool records_mass_ = false;
};

}  // namespace kvsift
