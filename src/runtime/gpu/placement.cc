#include "runtime/gpu/placement.h"

#include <algorithm>
#include <filesystem>

#include "cache/attention/full_attention.h"
#include "fit.h"
#include "kvsift/error.h"
#include "llama-cpp.h"
#include "runtime/backend.h"
#include "runtime/engine.h"
#include "runtime/gpu/gpu.h"
#include "runtime/weights.h"

namespace kvsift {
namespace {

/// The share of a GPU that the weights leave for caches.
constexpr size_t kLeastCacheShare = 64;
/// A window or a recurrent state cannot spill, and a draft needs copies of it.
constexpr uint32_t kStateCopies = 3;

bool HasGpu(const llama_model_params& params) {
  if (params.devices != nullptr) return params.devices[0] != nullptr;
  return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU) != nullptr ||
         ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU) != nullptr;
}

size_t SizeOf(const std::string& path) {
  std::error_code missing;
  const size_t bytes = std::filesystem::file_size(path, missing);
  return missing ? 0 : bytes;
}

}  // namespace

Placement::Placement(const std::string& path, const ModelOptions& options, llama_model_params asked,
                     llama_context_params context)
    : params_(asked) {
  CpuDevice();
  if (options.gpu_layers == 0 || !HasGpu(asked)) {
    params_.devices = no_devices_.data();
    params_.n_gpu_layers = 0;
    return;
  }
  if (asked.split_mode == LLAMA_SPLIT_MODE_TENSOR)
    throw InputError("-sm tensor divides each layer's cache between GPUs, which kvsift cannot. Use -sm layer.");
  params_.n_gpu_layers = static_cast<int32_t>(std::min(options.gpu_layers, kAllLayers));
  if (options.gpu_layers == kAutoLayers) Fit(path, options, context);
}

void Placement::Fit(const std::string& path, const ModelOptions& options, llama_context_params context) {
  params_.n_gpu_layers = llama_model_default_params().n_gpu_layers;
  llama_model_params empty = params_;
  empty.no_alloc = true;
  empty.load_mode = LLAMA_LOAD_MODE_NONE;
  const llama_model_ptr model(llama_model_load_from_file(path.c_str(), empty));
  // Loading it for good says why.
  if (!model || !KindObjection(*model).empty()) return;
  const size_t batch = options.micro_batch > 0 ? options.micro_batch : kUsualMicroBatch;
  const auto window = static_cast<uint32_t>(llama_model_n_swa(model.get()));
  context.n_batch = context.n_ubatch = static_cast<uint32_t>(batch);
  context.n_outputs_max = static_cast<uint32_t>(std::min(batch, kUsualMicroBatch));
  context.n_ctx = context.n_ubatch + (window > 0 ? kStateCopies * (window + context.n_ubatch) : 0);
  context.n_seq_max = llama_model_is_hybrid(model.get()) ? std::min(1 + kStateCopies, context.n_outputs_max) : 1;
  context.kv_unified = true;
  context.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;

  const auto width = static_cast<size_t>(llama_model_n_embd(model.get()));
  const auto heads = static_cast<size_t>(std::max(llama_model_n_head(model.get()), 1));
  const auto kv_heads = static_cast<size_t>(std::max(llama_model_n_head_kv(model.get()), 1));
  const LayerShape guess{kv_heads, DivideUp(heads, kv_heads), width / heads, width / heads};
  const size_t tokens = options.context > 0 ? options.context : llama_model_n_ctx_train(model.get());
  size_t total = 0;
  for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    ggml_backend_dev_props device{};
    ggml_backend_dev_get_props(ggml_backend_dev_get(index), &device);
    if (device.type == GGML_BACKEND_DEVICE_TYPE_GPU) total = std::max(total, device.memory_total);
  }
  std::vector<size_t> margins(llama_max_devices(),
                              GpuWorkBytes({&guess, 1}, tokens, batch) + Gpu::Slack(total) + total / kLeastCacheShare);
  margins[0] += 2 * SizeOf(options.projector) + 2 * SizeOf(options.draft_model);
  split_.resize(llama_max_devices());
  overrides_.resize(llama_max_tensor_buft_overrides());
  // As in llama-server, what cannot be fitted is loaded as it was asked for.
  common_fit_params({path}, &params_, &context, split_.data(), overrides_.data(), margins.data(), context.n_ctx,
                    nullptr, GGML_LOG_LEVEL_ERROR);
}

std::vector<GpuUse> GpuUseOf(const llama_context& context) {
  std::vector<GpuUse> uses;
  for (const common_memory_breakdown_row& row : common_memory_breakdown_rows(&context)) {
    if (row.kind != common_memory_breakdown_row::DEVICE) continue;
    uses.push_back({DeviceName(ggml_backend_dev_by_name(row.name.c_str())), row.model, row.context + row.compute,
                    static_cast<size_t>(row.free)});
  }
  return uses;
}

size_t GpuWorkBytes(std::span<const LayerShape> layers, size_t context, size_t micro_batch) {
  const size_t rows = Device::StagedRows(context);
  size_t floats = 0;
  for (const LayerShape& layer : layers) {
    const size_t channels = std::max(layer.key_size, layer.value_size);
    const size_t votes = std::min(rows * kVoters * layer.group, kMostVotes);
    // A quarter of a head may be chosen, and is rotated.
    floats = std::max(floats, 2 * micro_batch * (layer.kv_heads + layer.group) * channels +
                                  std::max(votes + votes / layer.group, rows / 2 * channels) + 4 * rows);
  }
  return (std::min(rows * micro_batch, kMostWeights) + micro_batch * micro_batch) * sizeof(ggml_fp16_t) +
         floats * sizeof(float);
}

}  // namespace kvsift
