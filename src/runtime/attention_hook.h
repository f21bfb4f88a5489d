#pragma once
#include <cstddef>
#include <deque>
#include <span>
#include <unordered_map>

#include "cache/cache_pass.h"
#include "ggml-cpp.h"
#include "runtime/graph_survey.h"

namespace kvsift {

/// Takes over attention. llama.cpp's evaluation callback shows every node before the graph runs; the hook turns each
/// layer's two cache stores and its attention into custom operations on kvsift's cache. So the graph runs in one
/// piece, on ggml's threads, and keys and values arrive as f32 and never enter llama.cpp's cache.
class AttentionHook {
 public:
  explicit AttentionHook(std::span<const GraphLayer> layers);
  AttentionHook(const AttentionHook&) = delete;
  AttentionHook& operator=(const AttentionHook&) = delete;

  /// Prepares one forward pass.
  void Begin(std::span<const PassShare> shares, size_t threads);
  /// Returns whether Inspect must see the node once it has run, which splits the graph there.
  bool Visit(ggml_tensor& node);
  void Inspect(const ggml_tensor& node);
  /// Whether every operation ran once since Begin. If not, the pass's results are void.
  bool RanWhole() const;
  void Commit() { pass_.Commit(); }

 private:
  struct Operation {
    AttentionHook* hook;
    size_t layer;
    LayerShape shape;
    const ggml_tensor* prototype = nullptr;  // A custom node whose `op_params` call this operation.
  };

  const Operation* Add(size_t layer, const LayerShape& shape, ggml_custom_op_t function);
  static const Operation* Enter(void* data, int64_t tokens, int thread);
  static void StoreKeys(ggml_tensor* node, int thread, int threads, void* data);
  static void StoreValues(ggml_tensor* node, int thread, int threads, void* data);
  static void Attend(ggml_tensor* node, int thread, int threads, void* data);

  ggml_context_ptr prototypes_;
  std::deque<Operation> operations_;
  std::unordered_map<const ggml_tensor*, const Operation*> stores_;      // By the cache tensor written.
  std::unordered_map<const ggml_tensor*, const Operation*> attentions_;  // By the key tensor read.
  std::unordered_map<const ggml_tensor*, size_t> layers_by_value_weights_;
  CachePass pass_;
  size_t tokens_ = 0;
  size_t operations_run_ = 0;
  size_t inputs_recorded_ = 0;
};

}  // namespace kvsift
