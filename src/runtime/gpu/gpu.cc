#include "runtime/gpu/gpu.h"

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/gpu/gpu_layer.h"

namespace kvsift {

Gpu::Gpu(ggml_backend_buffer_type_t memory)
    : memory_(memory),
      backend_(ggml_backend_dev_init(ggml_backend_buft_get_device(memory), nullptr)),
      scratch_(ggml_gallocr_new(memory)) {
  if (!backend_) throw Error(Cat("cannot start ", name(), "."));
}

std::unique_ptr<DeviceLayer> Gpu::Allocate(const PageLayout& layout, std::span<const size_t> sizes,
                                           const std::shared_ptr<PagePool>& pool) {
  return std::make_unique<GpuLayer>(shared_from_this(), layout, sizes, pool);
}

std::string Gpu::name() const {
  ggml_backend_dev_t device = ggml_backend_buft_get_device(memory_);
  return Cat(ggml_backend_dev_name(device), " (", ggml_backend_dev_description(device), ")");
}

void Gpu::Trim() {
  const std::scoped_lock lock(mutex_);
  scratch_.reset(ggml_gallocr_new(memory_));
}

void Gpu::FailForMemory() const {
  throw MemoryError(Cat(name(), " is out of memory. Keep fewer entries, or lower -ngl."));
}

}  // namespace kvsift
