#pragma once
#include <functional>

#include "runtime/gpu/masks.h"

namespace kvsift {

/// What takes the place of llama.cpp's nodes in one of its graphs.
struct GpuWork {
  GpuWork(Gpu& gpu, ggml_backend_t backend, const ggml_cgraph& origin) : graph(gpu, backend, &origin) {}

  GpuGraph graph;
  Masks masks{graph};
};

/// Neighbouring heads of a layer, and their rows on the GPU.
struct HeadsOnGpu {
  size_t first_head;
  size_t heads;
  RowShape shape;
  const PageLayout& layout;
  const ggml_tensor* keys;    // These start with the first head's rows.
  const ggml_tensor* values;  // Null in a latent layer.
  size_t stride;              // The rows from one head's to the next one's.
};

/// Some tokens' attention to those, in place of llama.cpp's `node`.
class GpuAttention {
 public:
  GpuAttention(GpuWork& work, const ggml_tensor& node, Readers readers, const HeadsOnGpu& heads)
      : graph_(work.graph),
        masks_(work.masks),
        node_(node),
        readers_(readers),
        heads_(heads),
        shape_(readers[0].store->shape()) {}

  /// Whether its weights have to be worked out, which a call can do only for one reader and one head.
  static bool NeedsOwnCall(const LayerShape& shape) { return !shape.slopes.empty(); }

  /// Writes the node's output if `has_output`. With `has_mass`, returns the weights' sums, for each row of each head.
  ggml_tensor* Attend(bool has_output, bool has_mass);
  /// [row, token, query head, head], for some of the readers' tokens.
  ggml_tensor* WeightsOf(TokenRange tokens);
  /// [channel, row, 1, head].
  ggml_tensor* Stored(EntryPart part);

 private:
  /// [channel, token, query head, head].
  ggml_tensor* Queries(TokenRange tokens);
  ggml_tensor* Biased(ggml_tensor* mask, TokenRange tokens);
  /// Null if the device cannot.
  ggml_tensor* Flash(TokenRange tokens, bool is_trial);
  ggml_tensor* WeightedValues(ggml_tensor* weights);
  /// Takes [channel, query head, token, head], or all the query heads on the second dimension.
  void WriteOutput(ggml_tensor* sums, TokenRange tokens);

  GpuGraph& graph_;
  Masks& masks_;
  const ggml_tensor& node_;
  Readers readers_;
  const HeadsOnGpu& heads_;
  const LayerShape& shape_;
};

/// Writes the readers' new keys or values in their columns. `added` has a row of all heads for each token of the pass.
void AppendOnGpu(GpuWork& work, EntryPart part, const ggml_tensor& added, Readers readers, const HeadsOnGpu& heads);

}  // namespace kvsift
