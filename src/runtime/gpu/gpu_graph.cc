#include "runtime/gpu/gpu_graph.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

std::array<int64_t, GGML_MAX_DIMS> Signed(Extents extents) {
  std::array<int64_t, GGML_MAX_DIMS> counts{};
  std::ranges::transform(extents, counts.begin(), [](size_t extent) { return static_cast<int64_t>(extent); });
  return counts;
}

}  // namespace

GpuGraph::GpuGraph(Gpu& gpu, size_t most_tensors)
    : gpu_(gpu),
      context_(ggml_init(
          {most_tensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(most_tensors, false), nullptr, true})),
      graph_(ggml_new_graph_custom(context_.get(), most_tensors, false)) {}

ggml_tensor* GpuGraph::Input(ggml_type type, Extents extents, std::span<const std::byte> bytes) {
  ggml_tensor* tensor = ggml_new_tensor(*this, type, GGML_MAX_DIMS, Signed(extents).data());
  ggml_set_input(tensor);
  inputs_.emplace_back(tensor, std::vector(bytes.begin(), bytes.end()));
  return tensor;
}

ggml_tensor* GpuGraph::Floats(Extents extents, std::span<const float> values) {
  return Input(GGML_TYPE_F32, extents, std::as_bytes(values));
}

ggml_tensor* GpuGraph::Indices(std::span<const int32_t> values) {
  return Input(GGML_TYPE_I32, {values.size(), 1, 1, 1}, std::as_bytes(values));
}

ggml_tensor* GpuGraph::Borrow(const ggml_tensor& node) {
  ggml_tensor* tensor = ggml_dup_tensor(*this, &node);
  std::ranges::copy(node.nb, tensor->nb);
  tensor->data = node.data;
  tensor->buffer = node.buffer;
  return tensor;
}

ggml_tensor* GpuGraph::View(ggml_tensor* of, Extents extents, std::array<size_t, 3> strides, size_t offset) {
  const auto counts = Signed(extents);
  return ggml_view_4d(*this, of, counts[0], counts[1], counts[2], counts[3], strides[0], strides[1], strides[2],
                      offset);
}

ggml_tensor* GpuGraph::Spread(ggml_tensor* rows) {
  const size_t size = size_t{1} << std::countr_zero(static_cast<size_t>(rows->ne[0]));
  const std::string name = Cat("hadamard ", size);
  ggml_tensor* matrix = ggml_get_tensor(*this, name.c_str());
  if (matrix == nullptr) {
    std::vector<float> signs(size * size, 1 / std::sqrt(static_cast<float>(size)));
    for (size_t i = 0; i < signs.size(); ++i) signs[i] *= std::popcount(i / size & i % size) % 2 == 0 ? 1 : -1;
    matrix = ggml_set_name(Floats({size, size, 1, 1}, signs), name.c_str());
  }
  const int64_t width = matrix->ne[0];
  ggml_tensor* product = ggml_mul_mat(*this, matrix, ggml_cont_2d(*this, rows, width, ggml_nelements(rows) / width));
  ggml_prec_set_acc(product, GGML_PREC_F32);
  return ggml_reshape(*this, product, rows);
}

bool GpuGraph::Supports(const ggml_tensor* node) const { return ggml_backend_supports_op(gpu_.backend_.get(), node); }

void GpuGraph::Add(ggml_tensor* node) { ggml_build_forward_expand(graph_, node); }

ggml_tensor* GpuGraph::Output(ggml_tensor* node) {
  ggml_set_output(node);
  if (node->view_src != nullptr) ggml_set_output(node->view_src);
  Add(node);
  return node;
}

void GpuGraph::Run() {
  for (const ggml_tensor* node : std::span(ggml_graph_nodes(graph_), ggml_graph_n_nodes(graph_))) {
    // CUDA claims to support one mask for several sequences, and then reads past its end.
    if (node->op == GGML_OP_FLASH_ATTN_EXT && node->src[3]->ne[3] != node->src[0]->ne[3])
      throw Error("attention on the GPU needs a mask for each sequence.");
    if (Supports(node)) continue;
    throw Error(Cat(gpu_.name(), " lacks ", ggml_op_desc(node), " for ", ggml_type_name(node->type),
                    ". Try another -ctk and -ctv, or -ngl 0."));
  }
  // Unless it is told to plan anew, the allocator takes any graph of the same size for the last one.
  if (!ggml_gallocr_reserve(gpu_.scratch_.get(), graph_) || !ggml_gallocr_alloc_graph(gpu_.scratch_.get(), graph_)) {
    gpu_.scratch_.reset(ggml_gallocr_new(gpu_.memory_));
    gpu_.FailForMemory();
  }
  for (const auto& [tensor, bytes] : inputs_) {
    if (tensor->buffer != nullptr) ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
  }
  if (ggml_backend_graph_compute(gpu_.backend_.get(), graph_) != GGML_STATUS_SUCCESS)
    throw Error(Cat(gpu_.name(), " failed to run."));
}

std::vector<float> Fetch(const ggml_tensor& tensor) {
  std::vector<float> values(ggml_nbytes(&tensor) / sizeof(float));
  ggml_backend_tensor_get(&tensor, values.data(), 0, ggml_nbytes(&tensor));
  return values;
}

}  // namespace kvsift
