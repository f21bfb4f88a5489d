#pragma once
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "runtime/gpu/gpu.h"

namespace kvsift {

using Extents = std::array<size_t, GGML_MAX_DIMS>;

/// Some operations for a Gpu, which are built and run once. Its maker holds the Gpu's mutex.
class GpuGraph {
 public:
  GpuGraph(Gpu& gpu, size_t most_tensors);

  /// For ggml's functions.
  operator ggml_context*() const { return context_.get(); }  // NOLINT(google-explicit-constructor)

  ggml_tensor* Floats(Extents extents, std::span<const float> values);
  ggml_tensor* Indices(std::span<const int32_t> values);
  /// The memory of another graph's node, without the operations that made it.
  ggml_tensor* Borrow(const ggml_tensor& node);
  /// `strides` are those of the three outer dimensions. They and `offset` count bytes.
  ggml_tensor* View(ggml_tensor* of, Extents extents, std::array<size_t, 3> strides, size_t offset);
  /// The Hadamard rotation of each row, which is its own inverse: the one that the host's quantised pages have.
  ggml_tensor* Spread(ggml_tensor* rows);

  bool Supports(const ggml_tensor* node) const;
  /// Nodes run in the order in which they are added.
  void Add(ggml_tensor* node);
  /// Adds it, for Fetch after the run.
  ggml_tensor* Output(ggml_tensor* node);
  /// Waits for the end. Throws MemoryError, or Error.
  void Run();

 private:
  ggml_tensor* Input(ggml_type type, Extents extents, std::span<const std::byte> bytes);

  Gpu& gpu_;
  ggml_context_ptr context_;
  ggml_cgraph* graph_;
  std::vector<std::pair<ggml_tensor*, std::vector<std::byte>>> inputs_;
};

/// An f32 tensor's memory, with any gaps that its strides leave.
std::vector<float> Fetch(const ggml_tensor& tensor);

}  // namespace kvsift
