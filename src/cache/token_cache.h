#pragma once
#include <array>
#include <memory>
#include <span>
#include <vector>

#include "cache/draft_tree.h"
#include "cache/evicting/evicting_cache.h"
#include "cache/full/full_cache.h"
#include "cache/images/image_parts.h"

namespace kvsift {

/// One sequence's tokens, and what the model has made of them. The entries of the layers that grow go to a FullCache,
/// an EvictingCache or both, as its shape says; the other stays empty. A copy is a fork: it shares the memory.
class TokenCache {
 public:
  TokenCache(CacheShape shape, std::shared_ptr<Ledger> ledger);

  const IndexedShape& shape() const { return *shape_; }
  const std::shared_ptr<const IndexedShape>& shared_shape() const { return shape_; }
  const std::shared_ptr<Ledger>& ledger() const { return ledger_; }
  const std::vector<Token>& tokens() const { return tokens_; }
  size_t tokens_seen() const { return tokens_.size(); }
  std::string Keys(TokenRange run) const { return images_.Keys(std::span(tokens_).subspan(run.begin, run.size())); }
  /// What the patches among the tokens stand for, and any that are to come.
  ImageParts& images() { return images_; }
  const ImageParts& images() const { return images_; }
  /// Whether the tokens of the newest pass all see each other.
  bool sees_ahead() const { return images_.SeesAhead(tokens_.back()); }

  FullCache& full() { return full_; }
  const FullCache& full() const { return full_; }
  EvictingCache& heads() { return heads_; }
  const EvictingCache& heads() const { return heads_; }
  /// One of the heads' layers, or a sliding one. Those follow the others.
  LayerStore& layer(size_t index) const;
  /// Where a layer's new entries go: that store and the tail, each null if it takes none.
  std::array<LayerStore*, 2> StoresOf(size_t layer) const;
  const RecurrentState* recurrent() const { return bounded_.recurrent.get(); }
  /// A fork that has only the heads, for a draft or a replay.
  TokenCache WithoutFull() const;

  size_t bytes(bool only_host = false) const { return own_bytes(only_host) + full_.segment_bytes(); }
  /// The part of those that is in no segment, and so cannot move to disk.
  size_t own_bytes(bool only_host = false) const;
  /// The part of those in the sliding windows and the recurrent state.
  size_t bounded_bytes(bool only_host = false) const;

  int32_t next_position() const { return next_position_; }
  /// What must fit the model's context: the span of the positions, in which tokens that share one each count.
  size_t context_used() const { return context_used_; }
  int32_t first_position() const { return next_position_ - static_cast<int32_t>(context_used_); }
  /// That of the first of the newest `tokens`.
  int32_t PositionOfNewest(size_t tokens) const;
  void SkipPositions(size_t count);

  /// Adds an entry per token to every head, for one forward pass to fill. If it throws, no entry has changed.
  void Append(std::span<const Token> tokens, Recording recording = {});
  /// Right after that, gives the newest tokens their places in a tree. KeepPath or Retract must follow the pass.
  void Branch(DraftTree tree);
  /// Takes back all of the tree but the path to one node.
  void KeepPath(DraftTree tree, size_t node);
  /// After a pass that succeeded. Returns where the new recurrent state goes, if anywhere. The layers that slide stay
  /// able to take back `tentative` tokens.
  RecurrentState* Commit(size_t tentative = 0);
  /// Takes back the newest tokens, which every head must still hold. To go below RewindLimit, their pass must have
  /// failed, or Restore must follow.
  void Retract(size_t tokens);
  /// The fewest tokens that it can go back to: the later ones have had no effect on the entries of the earlier.
  size_t RewindLimit() const;
  void Rewind(size_t tokens);
  /// FullCache::Seal.
  void Seal(size_t end);

  /// The layers that forget by themselves, as they stand.
  struct Bounded {
    std::vector<LayerPtr> layers;
    std::shared_ptr<RecurrentState> recurrent;  // Null before the first pass.
  };
  const Bounded& bounded() const { return bounded_; }
  void Restore(Bounded bounded) { bounded_ = std::move(bounded); }
  /// For those layers as they stood after so many tokens.
  void SaveBounded(SectionWriter& out, const Bounded& bounded, size_t tokens) const;
  Bounded LoadBounded(const SectionReader& in, size_t tokens) const;

  /// Gives each head's entries consecutive positions that end just before `end`, and rotates their keys to match.
  /// So that rounding errors do not add up, quantised keys only note their moves, and of others the first `lasting`,
  /// at most a page, are rotated from a copy; those must never be evicted. If it throws, no entry has changed,
  /// unless a store failed midway; then Append and Save refuse the cache.
  void Renumber(int32_t end, size_t lasting, const ParallelFor& parallel);

  /// All but the full cache.
  void Save(SectionWriter& out) const;
  /// Fills an empty cache of the saved one's shape. The full cache is `extents`, or else in the file, which it may go
  /// on reading and then calls `name`. Throws DamagedData or MemoryError, and is then void.
  void Load(const SectionReader& in, SavedText text, const std::string& name, std::vector<Extent> extents);
  /// The same for a cache that needs nothing but its segments.
  void Adopt(SavedText text, std::vector<Extent> extents);

  size_t disk_read_bytes = 0;  // By passes. Those that share a read share its count.

 private:
  void RequireNotTorn() const;
  /// All that Retract does but to the heads.
  void DropTokens(size_t count);

  std::shared_ptr<const IndexedShape> shape_;
  std::shared_ptr<Ledger> ledger_;
  std::vector<Token> tokens_;
  ImageParts images_;
  FullCache full_;
  EvictingCache heads_;
  Bounded bounded_;
  std::shared_ptr<RecurrentState> next_recurrent_;  // During a pass, unless the state can be overwritten.
  int32_t next_position_ = 0;
  size_t context_used_ = 0;
  bool has_full_;
  bool is_torn_ = false;
};

}  // namespace kvsift
