#pragma once
#include "cache/images/image_parts.h"
#include "cache/layer_store.h"
#include "cache/signal_store.h"
#include "cache/spill/spill.h"

namespace kvsift {

/// One sequence's tokens, and what the model has made of them. A copy is a fork: it shares the memory.
class TokenCache {
 public:
  TokenCache(CacheShape shape, std::shared_ptr<PagePool> pool);

  const CacheShape& shape() const { return shape_; }
  const PagePool& pool() const { return *pool_; }
  const std::shared_ptr<PagePool>& shared_pool() const { return pool_; }
  const std::vector<Token>& tokens() const { return tokens_; }
  size_t tokens_seen() const { return tokens_.size(); }
  /// What the patches among the tokens stand for, and any that are to come.
  ImageParts& images() { return images_; }
  const ImageParts& images() const { return images_; }
  /// Whether the tokens of the newest pass all see each other.
  bool sees_ahead() const { return images_.SeesAhead(tokens_.back()); }
  SignalStore& signals() { return signals_; }
  const SignalStore& signals() const { return signals_; }
  /// The bounded layers follow the others. No HeadId, and no count of entries, includes them.
  LayerStore& layer(size_t index) const { return *layers_[index]; }
  const RecurrentState* recurrent() const { return recurrent_.get(); }

  std::span<const HeadId> head_ids(LayerRange layers = {}) const;
  HeadId Id(size_t layer, size_t head) const { return ids_[first_head_[layer] + head]; }
  PagedHead Pages(HeadId id) const { return layers_[id.layer]->Pages(id.head); }
  size_t entries(LayerRange layers = {}) const;
  /// Per head, rounded up.
  size_t mean_entries(LayerRange layers = {}) const { return DivideUp(entries(layers), head_ids(layers).size()); }
  /// Whether every head holds every token, in memory alone.
  bool is_whole() const { return !spill_ && entries() == tokens_.size() * ids_.size(); }
  size_t longest_head() const;
  size_t bytes() const;
  size_t host_bytes() const;

  int32_t next_position() const { return next_position_; }
  /// What must fit the model's context: the span of the positions, in which tokens that share one each count.
  size_t context_used() const { return context_used_; }
  int32_t first_position() const { return next_position_ - static_cast<int32_t>(context_used_); }
  /// That of the first of the newest `tokens`.
  int32_t PositionOfNewest(size_t tokens) const { return Pages(ids_[0]).tag(layers_[0]->size(0) - tokens).position; }
  void SkipPositions(size_t count);
  /// Every head holds all the tokens from this one on.
  size_t uncut_from() const { return uncut_from_; }

  /// Adds an entry per token to every head, for one forward pass to fill. If it throws, no entry has changed.
  void Append(std::span<const Token> tokens, Recording recording = {});
  /// After a pass that succeeded. Returns where the new recurrent state goes, if anywhere. The layers that slide stay
  /// able to take back `tentative` tokens.
  RecurrentState* Commit(size_t tentative = 0);
  /// Takes back the newest tokens, which every head must still hold. To go below RetractLimit, their pass must have
  /// failed, or Restore must follow.
  void Retract(size_t tokens);
  size_t RetractLimit() const;
  /// Goes back to the first `tokens`, whatever has been cut since. They must be at least BoundedLimit, or Restore must
  /// follow.
  void Truncate(size_t tokens);
  size_t BoundedLimit() const;
  /// The layers that forget by themselves, as they stand.
  struct Bounded {
    std::vector<LayerPtr> layers;
    std::shared_ptr<RecurrentState> recurrent;
  };
  Bounded ForkBounded() const;
  void Restore(Bounded bounded);

  /// Takes one edit per head. If it throws MemoryError, each layer has taken all of its edits or none.
  void Apply(std::span<const HeadEdit> edits, const ParallelFor& parallel);
  /// Gives each head's entries consecutive positions that end just before `end`, and rotates their keys to match.
  /// So that rounding errors do not add up, quantised keys only note their moves, and of others the first `lasting`,
  /// at most a page, are rotated from a copy; those must never be evicted. If it throws, no entry has changed,
  /// unless a store failed midway; then Append and Save refuse the cache.
  void Renumber(int32_t end, size_t lasting, const ParallelFor& parallel);
  /// Drops all but the listed channels, which ascend, from the keys that each head holds now. None may be narrow.
  void Narrow(std::span<const std::vector<uint16_t>> channels, const ParallelFor& parallel);
  /// Gives narrow keys zeros for their lost channels. Only attention and adding tokens work on them before that.
  void Widen();

  /// Null until SpillUpTo. It then has every entry but those of the newest `unspilled` tokens, which end each head.
  const Spill* spill() const { return spill_ ? &*spill_ : nullptr; }
  size_t unspilled() const { return tokens_.size() - (spill_ ? spill_->size() : 0); }
  /// Writes the entries of the first `tokens` to disk, where they are not there yet. They stay in memory too.
  /// Throws DiskError, and has then changed nothing.
  void SpillUpTo(size_t tokens, const SpillSettings& settings, const ParallelFor& parallel);
  /// Reads the spilled entries back, and gives up the disk. The heads must hold only the unspilled ones.
  void Unspill();

  /// Without `with_heads`, the heads are saved as empty.
  void Save(SectionWriter& out, bool with_heads = true) const;
  /// Fills an empty cache of the saved one's shape. `open_spill`, if set, gives all its entries on disk. Throws
  /// DamagedData or MemoryError, and is then void.
  void Load(const SectionReader& in, SavedText text, const std::function<Spill()>& open_spill = {});

  size_t disk_read_bytes = 0;  // By exact passes. Those that share a read share its count.

 private:
  void RequireNotTorn() const;
  /// All that Retract does but to the heads and the next position.
  void DropTokens(size_t count);

  CacheShape shape_;
  std::shared_ptr<PagePool> pool_;
  std::vector<HeadId> ids_;
  std::vector<size_t> first_head_;
  std::vector<Token> tokens_;
  ImageParts images_;
  std::vector<LayerPtr> layers_;
  SignalStore signals_;
  std::optional<Spill> spill_;
  std::shared_ptr<RecurrentState> recurrent_;       // Null before the first pass.
  std::shared_ptr<RecurrentState> next_recurrent_;  // During a pass, unless the state can be overwritten.
  int32_t next_position_ = 0;
  size_t context_used_ = 0;
  size_t uncut_from_ = 0;
  bool is_torn_ = false;
};

/// A layer's part of a list that has one item per head of the cache.
template <typename T>
std::span<T> LayerOf(std::span<T> all, const TokenCache& cache, size_t layer) {
  return all.subspan(cache.Id(layer, 0).index, cache.shape().layers[layer].kv_heads);
}

}  // namespace kvsift
