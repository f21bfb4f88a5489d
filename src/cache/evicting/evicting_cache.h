#pragma once
#include <memory>
#include <span>
#include <vector>

#include "cache/drafting/remainders.h"
#include "cache/evicting/signal_store.h"
#include "cache/layer_store.h"

namespace kvsift {

/// Some entries of the layers that grow with the text, in heads that each have their own length: what a method keeps,
/// or what drafts attend to. It is always in memory. A copy is a fork.
class EvictingCache {
 public:
  EvictingCache(std::shared_ptr<const IndexedShape> shape, const std::shared_ptr<PagePool>& pool);

  const IndexedShape& shape() const { return *shape_; }
  size_t tokens_seen() const { return tokens_seen_; }
  SignalStore& signals() { return signals_; }
  const SignalStore& signals() const { return signals_; }
  LayerStore& layer(size_t index) const { return *layers_[index]; }
  std::span<const HeadId> head_ids(LayerRange layers = {}) const { return shape_->head_ids(layers); }
  HeadId Id(size_t layer, size_t head) const { return shape_->Id(layer, head); }
  PagedHead Pages(HeadId id) const { return layers_[id.layer]->Pages(id.head); }

  size_t entries(LayerRange layers = {}) const;
  /// Per head, rounded up.
  size_t mean_entries(LayerRange layers = {}) const { return DivideUp(entries(layers), head_ids(layers).size()); }
  /// Whether every head holds every token.
  bool is_whole() const { return entries() == tokens_seen_ * head_ids().size(); }
  size_t longest_head() const;
  size_t bytes(bool only_host = false) const;
  /// Every head holds all the tokens from this one on.
  size_t uncut_from() const { return uncut_from_; }

  /// While it is closed it holds no entries, and new tokens add none.
  bool is_open() const { return is_open_; }
  void Open() { is_open_ = true; }
  void Close(const std::shared_ptr<PagePool>& pool);

  /// As in LayerStore. The signals follow for all the tokens at once.
  void Reserve(size_t tokens, Recording recording);
  void Append(EntryTag tag);
  void DropNewest(size_t tokens);
  /// Goes back to the first `tokens`, whatever has been cut since.
  void Truncate(size_t tokens);

  /// Takes one edit per head. If it throws MemoryError, each layer has taken all of its edits or none.
  void Apply(std::span<const HeadEdit> edits, const ParallelFor& parallel);
  /// Drops all but the listed channels, which ascend, from the keys that each head holds now. None may be narrow.
  void Narrow(std::span<const std::vector<uint16_t>> channels, const ParallelFor& parallel);
  /// Gives narrow keys zeros for their lost channels. Only attention and adding tokens work on them before that.
  void Widen();
  /// Its entries have been changed in some other way.
  void NoteCut() { uncut_from_ = tokens_seen_; }

  /// Without `with_entries`, the heads are saved as empty, and Load leaves them so.
  void Save(SectionWriter& out, bool with_entries) const;
  void Load(const SectionReader& in, size_t tokens);
  /// For a cache that is closed and has seen nothing.
  void Skip(size_t tokens) { tokens_seen_ = tokens; }

  /// Null unless it is a working set that drafts. Forks share them, so a pass that changes them has its own.
  std::shared_ptr<Remainders> remainders;

 private:
  void GoBackTo(size_t tokens);

  std::shared_ptr<const IndexedShape> shape_;
  std::vector<LayerPtr> layers_;
  SignalStore signals_;
  size_t tokens_seen_ = 0;
  size_t uncut_from_ = 0;
  bool is_open_;
};

/// A layer's part of a list that has one item per head of the cache.
template <typename T>
std::span<T> LayerOf(std::span<T> all, const EvictingCache& cache, size_t layer) {
  return all.subspan(cache.Id(layer, 0).index, cache.shape().layers[layer].kv_heads);
}

}  // namespace kvsift
