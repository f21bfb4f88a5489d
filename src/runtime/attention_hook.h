#pragma once
#include <cstddef>
#include <deque>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "cache/cache_pass.h"
#include "ggml-cpp.h"
#include "runtime/graph_survey.h"

namespace kvsift {

/// Takes over attention. llama.cpp's evaluation callback shows every node before the graph runs. On the CPU, the hook
/// turns each layer's cache stores and its attention into custom operations on kvsift's cache. So the graph runs in one
/// piece, on ggml's threads, and keys and values arrive as f32 and never enter llama.cpp's cache. A GPU has no custom
/// operations: there the graph pauses at each attention, for one of kvsift's own.
class AttentionHook {
 public:
  explicit AttentionHook(const GraphSurvey& survey);
  AttentionHook(const AttentionHook&) = delete;
  AttentionHook& operator=(const AttentionHook&) = delete;

  /// Prepares one forward pass.
  void Begin(std::span<const PassShare> shares, size_t threads);
  /// Returns whether Inspect must see the node once it has run, which splits the graph there.
  bool Visit(ggml_tensor& node);
  void Inspect(const ggml_tensor& node);
  /// Whether every operation ran once since Begin. If not, the pass's results are void.
  bool RanWhole() const;
  void Commit() { cut_.pass.Commit(); }
  /// After a pass whose numbers were not finite.
  void Wipe() const;

 private:
  /// The layers that methods cut, or the sliding ones.
  struct Side {
    CachePass pass;
    std::vector<PassShare> shares;
    size_t layers = 0;
  };

  struct Layer {
    AttentionHook* hook;
    Side* side;
    size_t index;  // In its side.
    GraphLayer graph;

    const ggml_tensor* attention = nullptr;  // A custom node whose `op_params` call Attend for it.
  };

  const ggml_tensor* Prototype(Layer& layer, ggml_custom_op_t function);
  bool VisitAttention(ggml_tensor& node);
  static const Layer* Enter(void* data, int64_t tokens, int thread);
  static void StoreKeys(ggml_tensor* node, int thread, int threads, void* data);
  static void StoreValues(ggml_tensor* node, int thread, int threads, void* data);
  static void Attend(ggml_tensor* node, int thread, int threads, void* data);

  ggml_context_ptr prototypes_;
  Side cut_;
  Side sliding_;
  std::deque<Layer> layers_;
  std::unordered_map<const ggml_tensor*, const ggml_tensor*> stores_;  // Prototypes, by the cache tensor written.
  std::unordered_map<const ggml_tensor*, const Layer*> by_cache_;      // By its keys, and by its values.
  std::unordered_map<const ggml_tensor*, size_t> by_value_weights_;
  std::unordered_set<const ggml_tensor*> recurrent_;
  size_t tokens_ = 0;
  size_t operations_run_ = 0;
  size_t inputs_recorded_ = 0;
};

}  // namespace kvsift
