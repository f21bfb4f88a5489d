#pragma once
#include "cache/layer_store.h"

namespace kvsift {

/// Memory other than the host's, such as a GPU's.
class Device {
 public:
  /// The host's pages, for a layer on a device.
  static constexpr PageLayout kTagsOnly{CacheType::kF16, CacheType::kF16, 0, 0};
  /// CUDA's fastest attention needs lengths that are multiples of this. Short heads that were cut cannot afford it.
  static constexpr size_t kLongGranule = 256;
  /// A backend may pad each of a layer's two tensors, and align it.
  static constexpr size_t kPaddingBytes = 2048;

  /// What attention's lengths are rounded to. `is_whole`: the heads hold every token.
  static constexpr size_t Granule(size_t entries, bool is_whole) {
    return is_whole || entries >= 16 * kLongGranule ? kLongGranule : kPageEntries;
  }
  /// Its room to grow, since that takes a copy.
  static constexpr size_t SpareRows(size_t entries) { return DivideUp(entries, 16); }
  /// The rows per head that a layer allocates for equally long heads.
  static constexpr size_t EvenRows(size_t entries, bool is_whole) {
    return RoundUp(entries + SpareRows(entries), Granule(entries, is_whole));
  }
  /// The most for these mean entries, however ragged the heads are.
  static constexpr size_t RowsAtMost(size_t entries) { return entries + entries / 3 + 4 * kPageEntries; }

  /// A full cache that is not there passes through this many *slots*, a head at a time.
  static constexpr size_t kSlots = 2;
  /// The rows of a slot, with room to grow and for forks.
  static constexpr size_t StagedRows(size_t tokens) { return RoundUp(tokens + tokens / 32, kLongGranule); }
  /// Beside a key and a value, a slot has room for a token's number and its score.
  static constexpr size_t kChoiceBytes = 8;

  virtual ~Device() = default;

  /// The most that caches may take there.
  virtual size_t limit() const = 0;
  /// What they can still take, once the slots and the copies of segments have made way.
  virtual size_t room() const = 0;
  /// Whether it is the host's memory under another name, so that nothing crosses a bus.
  virtual bool is_unified() const = 0;

  /// Throws InputError if it cannot hold a layer in this way.
  virtual void RequireStorable(const PageLayout& page, bool narrows_keys) const = 0;
  virtual std::unique_ptr<LayerStore> MakeLayer(LayerForm form, std::shared_ptr<PagePool> pool) = 0;
};

}  // namespace kvsift
