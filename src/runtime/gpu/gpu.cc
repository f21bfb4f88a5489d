#include "runtime/gpu/gpu.h"

#include "base/strings.h"
#include "cache/window/sliding_store.h"
#include "kvsift/error.h"
#include "runtime/gpu/gpu_layer.h"

namespace kvsift {

Gpu::Gpu(ggml_backend_buffer_type_t memory)
    : memory_(memory),
      backend_(ggml_backend_dev_init(ggml_backend_buft_get_device(memory), nullptr)),
      scratch_(ggml_gallocr_new(memory)) {
  if (!backend_) throw Error(Cat("cannot start ", name(), "."));
}

void Gpu::RequireStorable(const PageLayout& page, bool narrows_keys) const {
  if (page.has_moves) throw InputError("this method or budget moves keys, which on a GPU needs -ctk f16 or f32.");
  if (page.has_residuals) throw InputError("this method adds to values, which on a GPU needs -ctv f16 or f32.");
  if (narrows_keys) throw InputError("this method narrows keys, which it cannot do on a GPU.");
  if (page.key_stride() != page.key_size || (IsQuantized(page.value_type) && page.value_stride() != page.value_size))
    throw InputError("a GPU can quantise only heads whose size is a multiple of 32. Use -ctk f16 -ctv f16.");
}

std::unique_ptr<LayerStore> Gpu::MakeLayer(LayerForm form, std::shared_ptr<PagePool> pool) {
  return MakeStore<GpuLayer>(std::move(form), pool, shared_from_this());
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
