#pragma once
#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "cache/device/device.h"
#include "ggml-cpp.h"

namespace kvsift {

/// A device that ggml drives. Only ggml's own operations run on it, so CUDA, Metal and Vulkan share one path.
class Gpu final : public Device, public std::enable_shared_from_this<Gpu> {
 public:
  /// `memory` is where llama.cpp put the layers' caches. Throws Error.
  explicit Gpu(ggml_backend_buffer_type_t memory);

  void RequireStorable(const PageLayout& page, bool narrows_keys) const override;
  std::unique_ptr<LayerStore> MakeLayer(LayerForm form, std::shared_ptr<PagePool> pool) override;

  std::string name() const;
  ggml_backend_buffer_type_t memory() const { return memory_; }
  /// Keys and values that have crossed the bus, either way.
  std::atomic<size_t>& rows_copied() { return rows_copied_; }
  /// Held for any work on the device, and for any look at a Block. It is never held while a pool is charged, since
  /// that may save another cache to make room.
  std::mutex& mutex() { return mutex_; }
  /// Frees the graphs' working memory, which a prompt makes far larger than decoding needs.
  void Trim();
  [[noreturn]] void FailForMemory() const;

 private:
  friend class GpuGraph;

  ggml_backend_buffer_type_t memory_;
  ggml_backend_ptr backend_;
  ggml_gallocr_ptr scratch_;
  std::mutex mutex_;
  std::atomic<size_t> rows_copied_ = 0;
};

}  // namespace kvsift
