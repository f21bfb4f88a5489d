#include "runtime/gpu/gpu_pass.h"

#include <algorithm>
#include <utility>

namespace kvsift {

void GpuPass::Begin(std::span<const BatchItem> items, const std::stop_token& stop) {
  const auto is_on_host = [](const BatchItem& item) { return item.attends_to_full && item.cache->full().is_on_host(); };
  attends_on_host_ =
      std::ranges::any_of(items, [&](const BatchItem& item) { return is_on_host(item) && !item.is_staged; });
  if (attends_on_host_ || std::ranges::none_of(items, is_on_host)) return;
  const std::vector<LayerShape>& layers = items[0].cache->shape().layers;
  for (size_t index = 0; index < layers.size(); ++index) {
    auto* gpu = static_cast<Gpu*>(layers[index].device);
    if (gpu != nullptr && !staged_.contains(gpu))
      staged_.emplace(gpu, std::make_unique<StagedAttention>(*gpu, items, index, team_, stop));
  }
}

StagedAttention* GpuPass::staged(const Gpu& gpu) const {
  const auto found = staged_.find(&gpu);
  return found != staged_.end() ? found->second.get() : nullptr;
}

void GpuPass::Replace(const ggml_tensor& node, Gpu& gpu, std::function<void(GpuWork&)> build) {
  replacements_.push_back({&node, &gpu, std::move(build)});
}

ggml_status GpuPass::Compute(ggml_backend_t backend, ggml_cgraph& graph) noexcept try {
  if (replacements_.empty()) return ggml_backend_graph_compute_async(backend, &graph);
  Gpu& gpu = *replacements_.front().gpu;
  Unlock();
  locks_.emplace_back(gpu.mutex());
  GpuWork work(gpu, backend, graph);
  for (ggml_tensor* node : std::span(ggml_graph_nodes(&graph), ggml_graph_n_nodes(&graph))) {
    if (replacements_.empty() || replacements_.front().node != node) {
      work.graph.Keep(node);
      continue;
    }
    replacements_.front().build(work);
    replacements_.pop_front();
  }
  if (StagedAttention* attention = staged(gpu)) attention->Finish(work);
  work.graph.Run();
  return GGML_STATUS_SUCCESS;
} catch (...) {
  failure_ = std::current_exception();
  return GGML_STATUS_FAILED;
}

std::exception_ptr GpuPass::End(bool has_failed) {
  Unlock();
  replacements_.clear();
  const auto staged = std::exchange(staged_, {});
  for (const auto& [gpu, attention] : staged) {
    if (!has_failed && !failure_) attention->Commit();
  }
  return std::exchange(failure_, nullptr);
}

}  // namespace kvsift
