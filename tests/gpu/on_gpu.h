// Suites whose names start with Gpu run on the simulated GPU, and again on any that GGML_BACKEND_PATH adds.
#pragma once
#include <cstdlib>

#include "kvsift/error.h"
#include "simulated_gpu.h"
#include "support/models.h"

namespace kvsift {

inline bool IsSimulated() { return std::getenv("GGML_BACKEND_PATH") == nullptr; }

inline Model OnGpu(const std::string& path, ModelOptions options = {}) {
  if (IsSimulated()) simulated::Register();
  options.threads = 1;
  Model model(path.ends_with(".gguf") ? path : FamilyPath(path), options);
  if (model.info().gpus.empty()) throw Error("there is no GPU.");
  return model;
}

inline Model OnCpu(const std::string& path, ModelOptions options = {}) {
  options.threads = 1;
  options.gpu_layers = 0;
  return Model(path.ends_with(".gguf") ? path : FamilyPath(path), options);
}

/// How far its logits may be from the CPU's, with f32 weights and an f32 cache. Vulkan multiplies in f16.
inline double GpuTolerance() { return IsSimulated() ? 1e-3 : 5e-3; }

}  // namespace kvsift
