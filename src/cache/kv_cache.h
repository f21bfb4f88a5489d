#pragma once
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/parallel.h"
#include "cache/head_log.h"
#include "cache/loose_head.h"
#include "cache/page_list.h"
#include "cache/shape.h"
#include "cache/token_ring.h"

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

/// The entry in `slot`, which stays, takes another value.
struct NewValue {
  uint32_t slot;
  std::vector<float> value;
};

/// What a method decided for one head.
struct HeadEdit {
  std::optional<std::vector<uint32_t>> kept;  // The slots that stay, ascending. Unset: all.
  std::vector<Merge> merges = {};             // Ordered by `into`.
  std::vector<float> scores = {};             // To store with the entries, one per slot.
  std::vector<NewValue> values = {};          // Ordered by slot.
};

/// What a forward pass records beside keys and values.
struct Recording {
  bool windows = false;  // Queries and inputs, as far as the cache has windows for them.
  bool mass = false;
};

class KvCache;
struct Blend;

/// What the layers of a BoundedShape hold. A copy shares it.
struct BoundedState {
  std::vector<KvCache> sliding;               // One, or none.
  std::shared_ptr<RecurrentState> recurrent;  // Null before the first pass.
};

Slots SlotsFrom(size_t begin, size_t end);

/// Writes the first entries of a head on the host to `slots` of one on a device.
void Upload(const PagedHead& entries, DeviceLayer& layer, size_t head, std::span<const uint32_t> slots);

/// One sequence's keys and values. Every head has its own length. A copy is a fork: it shares the pages.
class KvCache {
 public:
  KvCache(CacheShape shape, std::shared_ptr<PagePool> pool);

  const CacheShape& shape() const { return shape_; }
  const PagePool& pool() const { return *pool_; }
  const std::vector<HeadId>& head_ids() const { return ids_; }
  std::span<const HeadId> head_ids(LayerRange layers) const;
  HeadId Id(size_t layer, size_t head) const { return ids_[first_head_[layer] + head]; }
  /// For a layer on a device, they have only tags.
  PagedHead Pages(HeadId id) const {
    const Head& head = heads_[id.index];
    const Rope* rope = shape_.has_moves ? &shape_.ropes[id.layer] : nullptr;
    return {shape_.host_layout(id.layer), head.pages.data(), head.size, rope, head.pages.short_pages(), head.channels};
  }
  /// Null for a layer on the host.
  DeviceLayer* on_device(size_t layer) const { return devices_[layer].get(); }
  /// Some of a head's entries, wherever they live. `slots` ascends.
  LooseHead Copy(HeadId id, std::span<const uint32_t> slots) const;
  /// Only if the shape has notes.
  EntryNotes& Notes(HeadId id, size_t slot) const {
    return reinterpret_cast<EntryNotes*>(heads_[id.index].notes.data()[slot / kNotesPerPage])[slot % kNotesPerPage];
  }

  size_t tokens_seen() const { return tokens_seen_; }
  size_t entries() const;
  /// Per head, rounded up.
  size_t mean_entries(LayerRange layers = {}) const;
  /// Whether every head holds every token.
  bool is_whole() const { return entries() == tokens_seen_ * heads_.size(); }
  size_t longest_head() const;
  size_t bytes() const;
  /// The part of those that is on devices.
  size_t device_bytes() const;

  /// Adds a tagged slot per token to every head, for a forward pass to fill. If it throws, no entry has changed.
  /// The windows are freed unless the pass records them.
  void Extend(size_t tokens, int32_t first_position, Recording recording);
  bool records_mass() const { return records_mass_; }
  /// Corrects the positions of the newest tokens, where they are not consecutive.
  void PlaceNewest(std::span<const int32_t> positions);
  /// After a pass that succeeded: slides the windows on, and returns where the new recurrent state goes, if anywhere.
  RecurrentState* CommitPass();
  /// Takes back the newest tokens, which every head must still hold. To go below RetractLimit, their pass must have
  /// failed, or SetBounded must follow.
  void Retract(size_t tokens);
  /// The fewest tokens that the bounded layers can go back to.
  size_t RetractLimit() const;
  const BoundedState& bounded() const { return bounded_; }
  void SetBounded(BoundedState state) { bounded_ = std::move(state); }
  KvCache* sliding() { return bounded_.sliding.empty() ? nullptr : bounded_.sliding.data(); }

  /// Takes one edit per head and frees the pages left over. If it throws MemoryError, each layer has taken all of its
  /// edits or none.
  void Apply(const std::vector<HeadEdit>& edits, const ParallelFor& parallel);

  /// Gives each head's entries consecutive positions that end just before `end`, and rotates their keys to match.
  /// So that rounding errors do not add up, quantised keys only note their moves, and of others the first `lasting`,
  /// at most a page, are rotated from a copy; those must never be evicted. If it throws, no entry has changed,
  /// unless a device failed midway; then Extend and Save refuse the cache.
  void Renumber(int32_t end, size_t lasting, const ParallelFor& parallel);
  /// Whether Renumber would move none but the first `lasting` entries.
  bool IsConsecutiveAfter(size_t lasting, int32_t end) const;

  /// Drops all but the listed channels, which ascend, from the keys that the head holds now. It must not be narrow.
  void Narrow(HeadId id, std::vector<uint16_t> channels);
  /// Gives narrow keys zeros for their lost channels. Only attention and adding tokens work on them before that.
  void Widen();

  /// Remembers each head's length, as that at which a prompt ended.
  void MarkPromptEnd();
  size_t prompt_entries(HeadId id) const { return heads_[id.index].prompt_entries; }

  /// A row has all the query heads' queries.
  const TokenRing& queries() const { return queries_; }
  const TokenRing& inputs() const { return inputs_; }
  void ForgetWindows();
  /// Also forgets them.
  void ResizeWindows(size_t queries, size_t inputs);
  /// Frees the notes, or makes them those of new entries.
  void DropNotes();
  void ResetNotes();

  /// The log of that name, which starts empty. Several threads may write to its different heads.
  Log& OpenLog(const std::string& key, bool follows_entries);
  const Log& log(const std::string& key) const { return logs_.at(key); }
  const std::map<std::string, Log>& logs() const { return logs_; }
  void DropLogs(const std::function<bool(const std::string& key)>& goes);

  /// The tokens that a head holds, ascending.
  std::vector<uint32_t> Sources(HeadId id) const;
  /// It starts with every head's sources, which LoadSources reads one by one.
  void Save(const ByteWriter& out) const;
  static std::vector<uint32_t> LoadSources(ByteReader& in, size_t tokens);
  /// Fills an empty cache of the saved one's shape. Throws DamagedData or MemoryError, and is then void.
  void Load(ByteReader& in, size_t tokens);

 private:
  struct Head {
    PageList pages;
    PageList notes;
    PageList original;  // The first page as it was before Renumber, and how many of its entries last.
    size_t original_entries = 0;
    size_t size = 0;
    size_t prompt_entries = 0;
    std::vector<uint16_t> channels = {};  // Of the keys in the short pages.

    void FreeSparePages();
  };

  void PrepareNotes(Head& head, size_t begin, size_t end) const;
  void PrepareRecurrent();
  void RequireNotTorn() const;
  void Edit(HeadId id, const HeadEdit& edit, std::span<const Blend> blends);
  void EditOnDevice(size_t layer, std::span<const HeadEdit> edits, const ParallelFor& parallel);
  void PrepareRenumber(int32_t end, size_t lasting);
  void RenumberPrepared(int32_t end, const ParallelFor& parallel);
  /// For a head on a device, returns the moves that its keys have yet to make.
  std::vector<int32_t> RenumberHead(HeadId id, int32_t end);
  void LoadHead(ByteReader& in, HeadId id, std::span<const uint32_t> sources);

  CacheShape shape_;
  std::shared_ptr<PagePool> pool_;
  std::vector<HeadId> ids_;
  std::vector<size_t> first_head_;
  std::vector<Head> heads_;
  std::vector<DeviceLayerPtr> devices_;  // Per layer.
  BoundedState bounded_;
  std::shared_ptr<RecurrentState> next_recurrent_;  // During a pass, unless the state can be overwritten.
  TokenRing queries_;
  TokenRing inputs_;
  std::map<std::string, Log> logs_;
  size_t tokens_seen_ = 0;
  bool records_mass_ = false;
  bool is_torn_ = false;
};

}  // namespace kvsift
