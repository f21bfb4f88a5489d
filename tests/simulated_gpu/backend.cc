// A stream of a device: its graphs, copies and events.
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "cuda_rules.h"
#include "ggml-cpp.h"
#include "state.h"

namespace kvsift::simulated {
namespace {

struct Backend {
  uint64_t stream;
  ggml_backend_ptr cpu;
  std::map<const ggml_tensor*, size_t> signatures = {};  // By a graph's first node.
};

Backend& Of(ggml_backend_t backend) { return *static_cast<Backend*>(backend->context); }

size_t Digest(const void* bytes, size_t size) {
  return std::hash<std::string_view>()({static_cast<const char*>(bytes), size});
}

Access OnHost(const void* host, size_t bytes, bool writes) {
  return {static_cast<const std::byte*>(host), static_cast<const std::byte*>(host) + bytes, writes};
}

void Synchronise(ggml_backend_t backend) {
  State& state = TheState();
  const std::scoped_lock lock(state.mutex);
  state.streams.WaitOnHost(state.streams.Now(Of(backend).stream));
  ++state.counts.synchronisations;
}

void Upload(ggml_backend_t backend, ggml_tensor* tensor, const void* from, size_t offset, size_t bytes) {
  State& state = TheState();
  const std::scoped_lock lock(state.mutex);
  const Access to = Reach(*tensor, offset, bytes, true);
  std::memcpy(BytesOf(to), from, bytes);
  state.counts.uploaded_bytes += bytes;
  state.streams.Queue(Of(backend).stream, {to, OnHost(from, bytes, false)}, [=, digest = Digest(from, bytes)] {
    if (Digest(from, bytes) != digest) GGML_ABORT("host memory was changed before its upload's event");
  });
  if (!IsPinned(from, bytes)) Synchronise(backend);
}

void Download(ggml_backend_t backend, const ggml_tensor* tensor, void* to, size_t offset, size_t bytes) {
  State& state = TheState();
  const std::scoped_lock lock(state.mutex);
  const Access from = Reach(*tensor, offset, bytes, false);
  state.counts.downloaded_bytes += bytes;
  state.streams.Queue(Of(backend).stream, {from, OnHost(to, bytes, true)},
                      [=, copy = std::vector(from.begin, from.end)] { std::memcpy(to, copy.data(), bytes); });
  state.streams.EndReaders(OnHost(to, bytes, true));
  // Whoever reads it too early gets NaN.
  std::memset(to, 0xFF, bytes);
  if (!IsPinned(to, bytes)) Synchronise(backend);
}

bool CopyWithin(ggml_backend_t from_backend, ggml_backend_t to_backend, const ggml_tensor* from, ggml_tensor* to) {
  if (from_backend->iface.synchronize != Synchronise || !IsOnDevice(*from) || !IsOnDevice(*to)) return false;
  State& state = TheState();
  const std::scoped_lock lock(state.mutex);
  const Access source = Reach(*from, 0, ggml_nbytes(to), false);
  const Access target = Reach(*to, 0, ggml_nbytes(to), true);
  state.streams.Queue(Of(from_backend).stream, {source, target});
  state.streams.Wait(Of(to_backend).stream, state.streams.Now(Of(from_backend).stream));
  std::memcpy(BytesOf(target), source.begin, ggml_nbytes(to));
  return true;
}

bool IsWork(const ggml_tensor& node) {
  return (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0 && !ggml_is_empty(&node) && node.op != GGML_OP_NONE &&
         node.op != GGML_OP_VIEW && node.op != GGML_OP_RESHAPE && node.op != GGML_OP_PERMUTE &&
         node.op != GGML_OP_TRANSPOSE;
}

/// A graph's tensors, with the addresses that their bytes really have.
class HostGraph {
 public:
  HostGraph(size_t most_nodes, ggml_backend_dev_t device)
      : device_(device),
        context_(ggml_init({ggml_graph_overhead_custom(most_nodes, false), nullptr, true})),
        graph_(ggml_new_graph_custom(context_.get(), most_nodes, false)) {}

  void Add(const ggml_tensor& node) {
    ggml_tensor& copy = Translated(node, true);
    for (size_t index = 0; index < GGML_MAX_SRC; ++index) {
      const ggml_tensor* source = node.src[index];
      copy.src[index] = source == nullptr ? nullptr : &Translated(*source, false);
    }
    // CUDA writes there. Those that share the memory find out when they read it.
    if (node.op == GGML_OP_FLASH_ATTN_EXT) {
      const Access room =
          accesses.emplace_back(Reach(node, ggml_nbytes(&node), CudaBytes(node) - ggml_nbytes(&node), true));
      ggml_tensor& fill = tensors_.emplace_back(ggml_tensor{.type = GGML_TYPE_F32,
                                                            .ne = {(room.end - room.begin) / 4, 1, 1, 1},
                                                            .nb = {4},
                                                            .op = GGML_OP_FILL,
                                                            .op_params = {-1},
                                                            .flags = GGML_TENSOR_FLAG_COMPUTE,
                                                            .data = BytesOf(room)});
      fill.src[0] = &fill;
      if (room.end > room.begin) ggml_graph_add_node(graph_, &fill);
    }
    ggml_graph_add_node(graph_, &copy);
  }
  ggml_cgraph* graph() const { return graph_; }

  std::vector<Access> accesses;

 private:
  ggml_tensor& Translated(const ggml_tensor& tensor, bool writes) {
    ggml_tensor& copy = tensors_.emplace_back(tensor);
    copy.buffer = nullptr;
    copy.view_src = nullptr;
    if (ggml_is_empty(&tensor)) return copy;
    copy.data = BytesOf(accesses.emplace_back(Reach(tensor, 0, ggml_nbytes(&tensor), writes)));
    if ((tensor.view_src != nullptr ? tensor.view_src : &tensor)->buffer->buft->device != device_)
      GGML_ABORT("the tensor '%s' is on another device", tensor.name);
    return copy;
  }

  ggml_backend_dev_t device_;
  ggml_context_ptr context_;
  ggml_cgraph* graph_;
  std::deque<ggml_tensor> tensors_;
};

ggml_status Compute(ggml_backend_t backend, ggml_cgraph* graph) {
  State& state = TheState();
  const std::scoped_lock lock(state.mutex);
  const std::span nodes(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph));
  if (nodes.empty()) return GGML_STATUS_SUCCESS;
  const std::vector<std::byte> signature = CudaSignature(*graph);
  const size_t digest = Digest(signature.data(), signature.size());
  ++state.counts.graphs;
  state.counts.changed_graphs += std::exchange(Of(backend).signatures[nodes[0]], digest) != digest ? 1 : 0;
  HostGraph host(2 * nodes.size(), backend->device);
  for (const ggml_tensor* node : nodes) {
    if (!IsWork(*node)) continue;
    if (!CudaSupports(*node, DeviceOf(backend->device).card.has_small_heads))
      GGML_ABORT("CUDA lacks %s", ggml_op_desc(node));
    if (const char* fault = CudaMisreads(*node)) GGML_ABORT("%s: %s", ggml_op_desc(node), fault);
    host.Add(*node);
    ++state.counts.nodes;
    if (node->op == GGML_OP_FLASH_ATTN_EXT)
      state.counts.attended += node->src[1]->ne[1] * node->src[1]->ne[2] * node->src[0]->ne[1] * node->src[0]->ne[3];
  }
  state.streams.Queue(Of(backend).stream, std::move(host.accesses));
  return ggml_backend_graph_compute(Of(backend).cpu.get(), host.graph());
}

void Record(ggml_backend_t backend, ggml_backend_event_t event) {
  const std::scoped_lock lock(TheState().mutex);
  *static_cast<Moment*>(event->context) = TheState().streams.Now(Of(backend).stream);
}

void Wait(ggml_backend_t backend, ggml_backend_event_t event) {
  const std::scoped_lock lock(TheState().mutex);
  TheState().streams.Wait(Of(backend).stream, *static_cast<Moment*>(event->context));
}

void Stop(ggml_backend_t backend) {
  const std::unique_ptr<ggml_backend> whole(backend);
  const std::unique_ptr<Backend> own(&Of(backend));
  const std::scoped_lock lock(TheState().mutex);
  TheState().streams.Close(own->stream);
}

void SetThreads(ggml_backend_t cpu) {
  const auto set = reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
      ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu)), "ggml_backend_set_n_threads"));
  const char* threads = std::getenv("KVSIFT_SIMULATED_THREADS");
  set(cpu, threads != nullptr ? std::stoi(threads) : 1);
}

}  // namespace

ggml_backend_t StartBackend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid identity = {'k', 'v', 's', 'i', 'f', 't'};
  ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  SetThreads(cpu.get());
  const std::scoped_lock lock(TheState().mutex);
  return new ggml_backend{&identity,
                          {.get_name = [](ggml_backend_t backend) { return DeviceOf(backend->device).name.c_str(); },
                           .free = Stop,
                           .set_tensor_async = Upload,
                           .get_tensor_async = Download,
                           .cpy_tensor_async = CopyWithin,
                           .synchronize = Synchronise,
                           .graph_compute = Compute,
                           .event_record = Record,
                           .event_wait = Wait},
                          device,
                          new Backend{TheState().streams.Open(), std::move(cpu)}};
}

}  // namespace kvsift::simulated
