#pragma once
#include <span>
#include <string>
#include <vector>

#include "cache/shape.h"
#include "kvsift/model.h"
#include "llama.h"

namespace kvsift {

/// Which of a model's weights go to which GPU. They come first, since a cache can spill and they cannot.
class Placement {
 public:
  /// `context` is what the model's contexts will be made with, apart from their size. Throws InputError.
  Placement(const std::string& path, const ModelOptions& options, llama_model_params asked,
            llama_context_params context);
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;

  /// It points into this.
  const llama_model_params& params() const { return params_; }

 private:
  void Fit(const std::string& path, const ModelOptions& options, llama_context_params context);

  llama_model_params params_;
  std::vector<ggml_backend_dev_t> no_devices_ = {nullptr};
  std::vector<float> split_;
  std::vector<llama_model_tensor_buft_override> overrides_;
};

/// What a context takes on one of its GPUs.
struct GpuUse {
  std::string name;
  size_t weight_bytes;
  size_t work_bytes;
  size_t free_bytes;
};

std::vector<GpuUse> GpuUseOf(const llama_context& context);

/// The most that kvsift's own graphs take on a GPU for flash attention: masks, votes and one layer's new entries.
size_t GpuWorkBytes(std::span<const LayerShape> layers, size_t context, size_t micro_batch);

}  // namespace kvsift
