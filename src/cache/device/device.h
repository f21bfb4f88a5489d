#pragma once
#include "cache/layer_store.h"

namespace kvsift {

/// Memory other than the host's, such as a GPU's.
class Device {
 public:
  /// The host's pages, for a layer on a device.
  static constexpr PageLayout kTagsOnly{CacheType::kF16, CacheType::kF16, 0, 0};

  /// The rows per head that a layer with these mean entries may allocate, with padding and room to grow.
  static constexpr size_t RowsAtMost(size_t entries) { return entries + entries / 3 + 4 * kPageEntries; }

  virtual ~Device() = default;

  /// Throws InputError if it cannot hold a layer in this way.
  virtual void RequireStorable(const PageLayout& page, bool narrows_keys) const = 0;
  virtual std::unique_ptr<LayerStore> MakeLayer(LayerForm form, std::shared_ptr<PagePool> pool) = 0;
};

}  // namespace kvsift
