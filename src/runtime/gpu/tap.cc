#include "runtime/gpu/tap.h"

#include <map>
#include <mutex>
#include <utility>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "runtime/memory_use.h"

namespace kvsift {
namespace {

thread_local const GpuTap* current_tap = nullptr;

/// A device's own functions.
struct Untapped {
  ggml_backend_device_i device;
  decltype(ggml_backend_i::graph_compute) compute = nullptr;
};

std::mutex untapped_mutex;

std::map<ggml_backend_dev_t, Untapped>& AllUntapped() {
  // A backend may be used until the process ends.
  static auto* all = new std::map<ggml_backend_dev_t, Untapped>();
  return *all;
}

Untapped UntappedOf(ggml_backend_dev_t device) {
  const std::scoped_lock lock(untapped_mutex);
  return AllUntapped().at(device);
}

ggml_status TappedCompute(ggml_backend_t backend, ggml_cgraph* graph) {
  if (current_tap == nullptr || current_tap->handler() == nullptr)
    return UntappedOf(backend->device).compute(backend, graph);
  const GpuTap::Handler& handler = *current_tap->handler();
  const GpuTap through;
  return handler(backend, *graph);
}

ggml_backend_t TappedStart(ggml_backend_dev_t device, const char* parameters) {
  ggml_backend_t backend = UntappedOf(device).device.init_backend(device, parameters);
  if (backend == nullptr) return nullptr;
  const std::scoped_lock lock(untapped_mutex);
  AllUntapped().at(backend->device).compute = std::exchange(backend->iface.graph_compute, TappedCompute);
  return backend;
}

bool TappedSupports(ggml_backend_dev_t device, const ggml_tensor* node) {
  // Then llama.cpp uploads no list of its own cache's rows, which nothing would read.
  if (current_tap != nullptr && node->op == GGML_OP_FLASH_ATTN_EXT && node->src[5] != nullptr) return false;
  const ggml_tensor* memory = current_tap != nullptr ? MemoryUseOf(*node).memory : nullptr;
  return (memory == nullptr || !ggml_backend_buffer_is_host(memory->buffer)) &&
         UntappedOf(device).device.supports_op(device, node);
}

}  // namespace

void GpuTap::Install() {
  const std::scoped_lock lock(untapped_mutex);
  for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    ggml_backend_dev_t device = ggml_backend_dev_get(index);
    const auto type = ggml_backend_dev_type(device);
    if (type != GGML_BACKEND_DEVICE_TYPE_GPU && type != GGML_BACKEND_DEVICE_TYPE_IGPU) continue;
    if (!AllUntapped().try_emplace(device, device->iface).second) continue;
    device->iface.init_backend = TappedStart;
    device->iface.supports_op = TappedSupports;
  }
}

GpuTap::GpuTap(const Handler* handler) : handler_(handler), outer_(std::exchange(current_tap, this)) {}

GpuTap::~GpuTap() { current_tap = outer_; }

ggml_status QueueNodes(ggml_backend_t backend, const ggml_cgraph& origin, ggml_tensor** nodes, size_t count) {
  // As in ggml_graph_view, it keeps the counts of each node's readers.
  ggml_cgraph graph = origin;
  graph.nodes = nodes;
  graph.n_nodes = static_cast<int>(count);
  graph.uid = 0;
  return ggml_backend_graph_compute_async(backend, &graph);
}

}  // namespace kvsift
