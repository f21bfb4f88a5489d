#pragma once
#include <array>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "runtime/gpu/gpu.h"

namespace kvsift {

using Extents = std::array<size_t, GGML_MAX_DIMS>;
/// Those of the three outer dimensions, in bytes.
using Strides = std::array<size_t, 3>;

/// Some operations for a Gpu, which are built and run once. Its maker holds the Gpu's mutex.
class GpuGraph {
 public:
  explicit GpuGraph(Gpu& gpu) : GpuGraph(gpu, gpu.backend_.get(), nullptr) {}
  /// One that runs in place of `origin`, on llama.cpp's backend.
  GpuGraph(Gpu& gpu, ggml_backend_t backend, const ggml_cgraph* origin)
      : gpu_(gpu), backend_(backend), origin_(origin) {}

  /// For ggml's functions.
  operator ggml_context*();  // NOLINT(google-explicit-constructor)
  Gpu& gpu() const { return gpu_; }
  ggml_backend_t backend() const { return backend_; }

  ggml_tensor* Input(ggml_type type, Extents extents, std::span<const std::byte> bytes);
  ggml_tensor* Floats(Extents extents, std::span<const float> values);
  ggml_tensor* Indices(std::span<const int32_t> values);
  /// Contiguous memory within a buffer.
  ggml_tensor* At(const ggml_backend_buffer_ptr& buffer, size_t offset, ggml_type type, Extents extents);
  /// Some of the memory of a tensor that has its own, without the operations that made it. Unlike a view, it is no
  /// node.
  ggml_tensor* Part(const ggml_tensor& of, Extents extents, Strides strides, size_t offset);
  /// A copy of such a part, if it starts where not every operation can read.
  ggml_tensor* Aligned(ggml_tensor* part);
  ggml_tensor* View(ggml_tensor* of, Extents extents, Strides strides, size_t offset);
  /// The Hadamard rotation of each row, which is its own inverse: the one that the host's quantised pages have.
  ggml_tensor* Spread(ggml_tensor* rows);

  bool Supports(const ggml_tensor* node) const;
  /// Nodes run in the order in which they are added.
  void Add(ggml_tensor* node) { steps_.push_back({node}); }
  /// Adds it, with its result in a part of the same shape. That takes no copy where the part is contiguous.
  void AddInto(ggml_tensor* node, ggml_tensor* part);
  /// Adds a node of the origin.
  void Keep(ggml_tensor* node) { steps_.push_back({node, true}); }
  /// Is called once the nodes so far have been queued, and not waited for.
  void Then(std::function<void()> action) { steps_.push_back({.action = std::move(action)}); }
  /// Adds it, for Fetch after the run.
  ggml_tensor* Output(ggml_tensor* node);
  /// Shows a contiguous f32 tensor to `take`, as it is at this point. Small ones wait for the end of the run.
  void Download(ggml_tensor* tensor, std::function<void(std::span<const float>)> take);
  /// Waits for the end, unless llama.cpp is going to. Throws MemoryError, or Error.
  void Run();

 private:
  struct Step {
    ggml_tensor* node = nullptr;
    bool is_kept = false;
    std::function<void()> action = {};
    int end = 0;  // Of its nodes, among the graph's own.
  };
  struct Transfer {
    ggml_tensor* tensor;
    size_t offset;  // In pinned memory.
    std::function<void(std::span<const float>)> take = {};
  };

  ggml_cgraph* Allocate(ggml_context* context, size_t most_nodes);
  void Queue(ggml_cgraph& own);

  Gpu& gpu_;
  ggml_backend_t backend_;
  const ggml_cgraph* origin_;
  std::vector<ggml_context_ptr> contexts_;
  std::vector<Step> steps_;
  std::vector<Transfer> inputs_;
  std::vector<std::byte> input_bytes_;
  std::vector<Transfer> downloads_;  // Their offsets count from the inputs' end.
  size_t download_bytes_ = 0;
  std::map<size_t, ggml_tensor*> hadamards_;
};

/// An f32 tensor's memory, with any gaps that its strides leave.
std::vector<float> Fetch(const ggml_tensor& tensor);

}  // namespace kvsift
