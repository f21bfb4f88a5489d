// All that the cache knows of GPUs. For a layer on one, the host keeps the tags and notes, and the device the rest.
#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cache/page_pool.h"
#include "kernels/attend.h"
#include "kernels/matrix.h"
#include "kernels/rotate.h"

namespace kvsift {

using Slots = std::vector<uint32_t>;

enum class EntryPart : uint8_t { kKey, kValue };

/// One layer's keys and values in a device's memory, by head and slot. Whatever allocates may throw MemoryError.
class DeviceLayer {
 public:
  /// The rows per head that a layer with these mean entries may allocate, with padding and room to grow.
  static constexpr size_t RowsAtMost(size_t entries) { return entries + entries / 3 + 4 * kPageEntries; }

  virtual ~DeviceLayer() = default;

  /// Shares the memory.
  virtual std::unique_ptr<DeviceLayer> Fork() const = 0;
  /// A layer with memory of its own, and of each head the listed slots. They do not leave the device.
  virtual std::unique_ptr<DeviceLayer> Select(std::span<const Slots> kept) const = 0;
  virtual bool is_shared() const = 0;
  virtual size_t bytes() const = 0;

  // Each changes every head alike.
  virtual void Extend(size_t entries) = 0;
  virtual void DropNewest(size_t entries) = 0;
  virtual void DropOldest(size_t entries) = 0;

  /// A row per slot. Several threads may read at once.
  virtual Matrix Read(EntryPart part, size_t head, std::span<const uint32_t> slots) const = 0;
  // These three give a float per slot, and the rows stay where they are.
  virtual std::vector<float> Norms(EntryPart part, size_t head, std::span<const uint32_t> slots) const = 0;
  virtual std::vector<float> ProjectKeys(size_t head, std::span<const uint32_t> slots,
                                         std::span<const float> direction) const = 0;
  /// AttendWithMass, for a causal job whose head has the tags of `slots`. There is a factor for each of its tokens.
  virtual void Weigh(size_t head, std::span<const uint32_t> slots, const AttendJob& job, std::span<const float> factors,
                     Tally tally, std::span<float> mass) const = 0;

  /// These two change what a fork may hold too, unless the slots are new or the layer is not shared.
  virtual void Write(EntryPart part, size_t head, std::span<const uint32_t> slots, const Matrix& rows) = 0;
  /// Moves the first keys of each head, each by its own number of positions.
  virtual void Rotate(const Rope& rope, std::span<const std::vector<int32_t>> moves) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  /// A layer whose heads have these sizes, and arbitrary entries. Its bytes count in `pool`.
  virtual std::unique_ptr<DeviceLayer> Allocate(const PageLayout& layout, std::span<const size_t> sizes,
                                                const std::shared_ptr<PagePool>& pool) = 0;
};

/// Owns a DeviceLayer or none. A copy is a fork.
struct DeviceLayerPtr : std::unique_ptr<DeviceLayer> {
  explicit DeviceLayerPtr(std::unique_ptr<DeviceLayer> layer = nullptr) : unique_ptr(std::move(layer)) {}
  DeviceLayerPtr(const DeviceLayerPtr& other) : unique_ptr(other ? other->Fork() : nullptr) {}
  DeviceLayerPtr(DeviceLayerPtr&&) noexcept = default;
  DeviceLayerPtr& operator=(DeviceLayerPtr other) noexcept {
    swap(other);
    return *this;
  }
  ~DeviceLayerPtr() = default;
};

}  // namespace kvsift
