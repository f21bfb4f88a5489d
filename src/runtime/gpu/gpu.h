#pragma once
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/device/device.h"
#include "ggml-cpp.h"
#include "runtime/gpu/segment_copies.h"

namespace kvsift {

class Staging;

/// Tokens take turns, so that no mask or matrix of weights has more numbers than this.
inline constexpr size_t kMostWeights = size_t{1} << 25;
/// The same for the weights that choose a working set.
inline constexpr size_t kMostVotes = size_t{1} << 23;

/// A device that ggml drives. Only ggml's own operations run on it, so CUDA, Metal and Vulkan share one path. All of a
/// model's caches share its limit.
class Gpu final : public Device, public std::enable_shared_from_this<Gpu> {
 public:
  /// `memory` is where llama.cpp put the layers' caches. Throws Error.
  explicit Gpu(ggml_backend_buffer_type_t memory);
  ~Gpu() override;

  /// What a device's driver and its other users may yet take, of so much memory.
  static constexpr size_t Slack(size_t total) { return total / 32; }
  /// Once all the weights are there. The default is what is free, less `work_bytes` and the slack.
  void SetLimit(std::optional<size_t> limit, size_t work_bytes);

  size_t limit() const override { return limit_; }
  size_t room() const override;
  bool is_unified() const override { return is_unified_; }
  void RequireStorable(const PageLayout& page, bool narrows_keys) const override;
  std::unique_ptr<LayerStore> MakeLayer(LayerForm form, std::shared_ptr<PagePool> pool) override;

  std::string name() const;
  ggml_backend_dev_t device() const { return ggml_backend_buft_get_device(memory_); }
  ggml_backend_buffer_type_t memory() const { return memory_; }
  size_t peak_bytes() const { return account_->peak_bytes(); }
  /// Keys and values that have crossed the bus outside passes, either way.
  std::atomic<size_t>& rows_copied() { return rows_copied_; }
  /// Held for any work on the device, and for any look at a Block. It is never held while a pool is charged, since
  /// that may save another cache to make room.
  std::mutex& mutex() { return mutex_; }

  /// Counts bytes in its limit, and in `pool` if there is one. Throws MemoryError.
  PagePool::Lease Charge(size_t bytes, const std::shared_ptr<PagePool>& pool);
  /// The same if that displaces nothing, and otherwise null.
  PagePool::Lease ChargeIfFree(size_t bytes);
  /// Slots of this size, for one pass at a time. They are kept until the room is needed. Throws MemoryError.
  std::shared_ptr<Staging> StagingOf(size_t bytes);
  SegmentCopies& copies() { return copies_; }

  /// Frees the graphs' working memory, which a prompt makes far larger than decoding needs.
  void Trim();
  [[noreturn]] void FailForMemory() const;
  [[noreturn]] void FailToRun() const;

 private:
  friend class GpuGraph;

  size_t Unused() const;
  bool DropIdleStaging();

  ggml_backend_buffer_type_t memory_;
  ggml_backend_ptr backend_;
  bool is_unified_;
  size_t limit_ = PagePool::kNoLimit;
  const std::shared_ptr<PagePool> account_ = std::make_shared<PagePool>();
  std::mutex charging_;
  SegmentCopies copies_;
  mutable std::mutex staging_mutex_;
  std::shared_ptr<Staging> staging_;
  std::atomic<size_t> rows_copied_ = 0;
  std::mutex mutex_;  // Guards all below.
  ggml_gallocr_ptr scratch_;
  ggml_backend_buffer_ptr pinned_;
  /// A graph's tensors lie where the last one's did, so that CUDA knows a step again.
  std::vector<std::unique_ptr<std::byte[]>> tensor_memory_;
};

}  // namespace kvsift
