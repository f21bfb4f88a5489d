#include "runtime/gpu/gpu_graph.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/backend.h"
#include "runtime/gpu/buffers.h"
#include "runtime/gpu/tap.h"

namespace kvsift {
namespace {

constexpr size_t kContextTensors = 512;
/// No expression makes more from one mention of the graph to the next.
constexpr size_t kSpareTensors = 32;
constexpr size_t kTransferAlignment = 64;
constexpr size_t kMostDeferredBytes = size_t{8} << 20;

std::array<int64_t, GGML_MAX_DIMS> Signed(Extents extents) {
  std::array<int64_t, GGML_MAX_DIMS> counts{};
  std::ranges::transform(extents, counts.begin(), [](size_t extent) { return static_cast<int64_t>(extent); });
  return counts;
}

}  // namespace

GpuGraph::operator ggml_context*() {
  const size_t bytes = kContextTensors * ggml_tensor_overhead();
  if (contexts_.empty() || ggml_used_mem(contexts_.back().get()) + kSpareTensors * ggml_tensor_overhead() > bytes) {
    auto& memory = gpu_.tensor_memory_;
    if (memory.size() == contexts_.size()) memory.push_back(std::make_unique_for_overwrite<std::byte[]>(bytes));
    contexts_.emplace_back(ggml_init({bytes, memory[contexts_.size()].get(), true}));
  }
  return contexts_.back().get();
}

ggml_tensor* GpuGraph::Input(ggml_type type, Extents extents, std::span<const std::byte> bytes) {
  ggml_tensor* tensor = ggml_new_tensor(*this, type, GGML_MAX_DIMS, Signed(extents).data());
  ggml_set_input(tensor);
  inputs_.push_back({tensor, input_bytes_.size()});
  input_bytes_.insert(input_bytes_.end(), bytes.begin(), bytes.end());
  input_bytes_.resize(RoundUp(input_bytes_.size(), kTransferAlignment));
  return tensor;
}

ggml_tensor* GpuGraph::Floats(Extents extents, std::span<const float> values) {
  return Input(GGML_TYPE_F32, extents, std::as_bytes(values));
}

ggml_tensor* GpuGraph::Indices(std::span<const int32_t> values) {
  return Input(GGML_TYPE_I32, {values.size(), 1, 1, 1}, std::as_bytes(values));
}

ggml_tensor* GpuGraph::At(const ggml_backend_buffer_ptr& buffer, size_t offset, ggml_type type, Extents extents) {
  ggml_tensor* tensor = ggml_new_tensor(*this, type, GGML_MAX_DIMS, Signed(extents).data());
  tensor->buffer = buffer.get();
  tensor->data = BaseOf(buffer) + offset;
  return tensor;
}

ggml_tensor* GpuGraph::Part(const ggml_tensor& of, Extents extents, Strides strides, size_t offset) {
  ggml_tensor* tensor = ggml_new_tensor(*this, of.type, GGML_MAX_DIMS, Signed(extents).data());
  std::ranges::copy(strides, &tensor->nb[1]);
  tensor->buffer = of.buffer;
  tensor->data = static_cast<std::byte*>(of.data) + offset;
  return tensor;
}

ggml_tensor* GpuGraph::Aligned(ggml_tensor* part) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(part->data) % ggml_backend_buft_get_alignment(gpu_.memory_) == 0;
  return is_aligned ? part : ggml_cont(*this, part);
}

ggml_tensor* GpuGraph::View(ggml_tensor* of, Extents extents, Strides strides, size_t offset) {
  const auto counts = Signed(extents);
  return ggml_view_4d(*this, of, counts[0], counts[1], counts[2], counts[3], strides[0], strides[1], strides[2],
                      offset);
}

ggml_tensor* GpuGraph::Spread(ggml_tensor* rows) {
  const size_t size = size_t{1} << std::countr_zero(static_cast<size_t>(rows->ne[0]));
  ggml_tensor*& matrix = hadamards_[size];
  if (matrix == nullptr) {
    std::vector<float> signs(size * size, 1 / std::sqrt(static_cast<float>(size)));
    for (size_t i = 0; i < signs.size(); ++i) signs[i] *= std::popcount(i / size & i % size) % 2 == 0 ? 1 : -1;
    matrix = Floats({size, size, 1, 1}, signs);
  }
  const int64_t width = matrix->ne[0];
  ggml_tensor* packed = ggml_is_contiguous(rows) ? Aligned(rows) : ggml_cont(*this, rows);
  ggml_tensor* product =
      ggml_mul_mat(*this, matrix, ggml_reshape_2d(*this, packed, width, ggml_nelements(rows) / width));
  ggml_prec_set_acc(product, GGML_PREC_F32);
  return ggml_reshape(*this, product, rows);
}

bool GpuGraph::Supports(const ggml_tensor* node) const { return ggml_backend_supports_op(backend_, node); }

void GpuGraph::AddInto(ggml_tensor* node, ggml_tensor* part) {
  // CUDA's attention may want room after its result.
  if (node->view_src != nullptr || node->type != part->type || !ggml_is_contiguous(part) || Aligned(part) != part ||
      ggml_backend_buft_get_alloc_size(gpu_.memory_, node) > ggml_nbytes(node))
    return Add(ggml_cpy(*this, node, part));
  node->buffer = part->buffer;
  node->data = part->data;
  Add(node);
}

ggml_tensor* GpuGraph::Output(ggml_tensor* node) {
  ggml_set_output(node);
  if (node->view_src != nullptr) ggml_set_output(node->view_src);
  Add(node);
  return node;
}

void GpuGraph::Download(ggml_tensor* tensor, std::function<void(std::span<const float>)> take) {
  if (download_bytes_ + ggml_nbytes(tensor) <= kMostDeferredBytes) {
    downloads_.push_back({Output(ggml_cont(*this, tensor)), download_bytes_, std::move(take)});
    download_bytes_ += RoundUp(ggml_nbytes(tensor), kTransferAlignment);
    return;
  }
  // Nothing reads it, so its memory is free for the nodes that follow.
  if (tensor->data == nullptr) Add(tensor);
  Then([this, tensor, take = std::move(take)] {
    ggml_backend_synchronize(backend_);
    take(Fetch(*tensor));
  });
}

ggml_cgraph* GpuGraph::Allocate(ggml_context* context, size_t most_nodes) {
  ggml_cgraph* graph = ggml_new_graph_custom(context, most_nodes, false);
  for (Step& step : steps_) {
    if (step.node != nullptr && !step.is_kept) ggml_build_forward_expand(graph, step.node);
    step.end = ggml_graph_n_nodes(graph);
  }
  for (const ggml_tensor* node : std::span(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph))) {
    if (Supports(node)) continue;
    throw Error(Cat(gpu_.name(), " lacks ", ggml_op_desc(node), " for ", ggml_type_name(node->type),
                    ". Try another -ctk and -ctv, or -nkvo."));
  }
  // Unless it is told to plan anew, the allocator takes any graph of the same size for the last one.
  if (!ggml_gallocr_reserve(gpu_.scratch_.get(), graph) || !ggml_gallocr_alloc_graph(gpu_.scratch_.get(), graph)) {
    gpu_.scratch_.reset(ggml_gallocr_new(gpu_.memory_));
    gpu_.FailForMemory();
  }
  const size_t bytes = std::max(input_bytes_.size() + download_bytes_, kTransferAlignment);
  if (!gpu_.pinned_ || ggml_backend_buffer_get_size(gpu_.pinned_.get()) < bytes) {
    gpu_.pinned_ = nullptr;
    gpu_.pinned_ = PinnedBuffer(gpu_.device(), bytes + bytes / 4);
  }
  return graph;
}

void GpuGraph::Queue(ggml_cgraph& own) {
  std::byte* pinned = BaseOf(gpu_.pinned_);
  std::ranges::copy(input_bytes_, pinned);
  for (const Transfer& input : inputs_) {
    if (input.tensor->buffer != nullptr)
      ggml_backend_tensor_set_async(backend_, input.tensor, pinned + input.offset, 0, ggml_nbytes(input.tensor));
  }
  std::vector<ggml_tensor*> nodes;
  const auto flush = [&] {
    if (nodes.empty()) return;
    if (QueueNodes(backend_, *(origin_ != nullptr ? origin_ : &own), nodes.data(), nodes.size()) != GGML_STATUS_SUCCESS)
      gpu_.FailToRun();
    nodes.clear();
  };
  for (int next = 0; const Step& step : steps_) {
    for (; next < step.end; ++next) nodes.push_back(ggml_graph_node(&own, next));
    if (step.is_kept) nodes.push_back(step.node);
    if (!step.action) continue;
    flush();
    step.action();
  }
  flush();
  for (const Transfer& download : downloads_) {
    ggml_backend_tensor_get_async(backend_, download.tensor, pinned + input_bytes_.size() + download.offset, 0,
                                  ggml_nbytes(download.tensor));
  }
}

void GpuGraph::Run() {
  TakeLoggedError();
  const size_t most_nodes = (contexts_.size() + 1) * kContextTensors;
  const ggml_context_ptr context(ggml_init({ggml_graph_overhead_custom(most_nodes, false), nullptr, true}));
  try {
    Queue(*Allocate(context.get(), most_nodes));
  } catch (...) {
    ggml_backend_synchronize(backend_);
    throw;
  }
  if (origin_ == nullptr || !downloads_.empty()) ggml_backend_synchronize(backend_);
  for (const Transfer& download : downloads_) {
    const std::byte* bytes = BaseOf(gpu_.pinned_) + input_bytes_.size() + download.offset;
    download.take({reinterpret_cast<const float*>(bytes), ggml_nbytes(download.tensor) / sizeof(float)});
  }
}

std::vector<float> Fetch(const ggml_tensor& tensor) {
  std::vector<float> values(ggml_nbytes(&tensor) / sizeof(float));
  ggml_backend_tensor_get(&tensor, values.data(), 0, ggml_nbytes(&tensor));
  return values;
}

}  // namespace kvsift
