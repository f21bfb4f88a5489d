#pragma once
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cache/shape.h"
#include "ggml.h"
#include "runtime/memory_use.h"

namespace kvsift {

/// An attention layer, known by the tensors of llama.cpp's scratch cache that it reads.
struct GraphLayer {
  const ggml_tensor* keys;
  const ggml_tensor* values;
  LayerShape shape;
  std::optional<Rope> rope;                     // Unset if it is not understood.
  const ggml_tensor* value_weights = nullptr;   // What the layer's input is multiplied by, if that was found.
  const ggml_tensor* output_weights = nullptr;  // The same for the attention's output.
};

/// Watches the nodes of one stock forward pass, and finds the attention layers or a reason to refuse the model.
class GraphSurvey {
 public:
  void Visit(const ggml_tensor& node);

  const std::vector<GraphLayer>& layers() const { return layers_; }
  /// For what a pass does not show: windows and devices.
  std::vector<GraphLayer>& layers() { return layers_; }
  /// For each attention in turn, its layer. A layer's second and later ones have no cache of their own, and borrow it.
  const std::vector<size_t>& attentions() const { return attentions_; }
  /// Whether those run only for the tokens that predict. A pass of one token cannot show it.
  bool borrowers_skip_tokens() const { return borrowers_skip_tokens_; }
  /// Whether only the tokens that predict need the last attention: no recurrent layer follows it, and the graph then
  /// picks their rows, which CogVLM's does not.
  bool discards_last_attention() const { return ends_with_attention_ && picks_outputs_; }
  /// In an order that no backend changes.
  std::vector<ggml_tensor*> RecurrentTensors() const;
  /// Whether some attention runs on the host and not beside its cache, as where a GPU lacks it for such heads.
  bool leaves_gpu() const { return leaves_gpu_; }
  bool CanMoveKeys() const;
  bool has_learned_positions() const { return has_learned_positions_; }
  bool HasUnknownRope() const;
  /// What kvsift does not understand, to follow "it has". Empty if there is nothing.
  std::string Objection() const;

 private:
  void VisitAttention(const ggml_tensor& node);
  void VisitBorrower(const ggml_tensor& node, const GraphLayer& borrower);
  void VisitState(ggml_tensor& state, MemoryUse use);
  void FindOutputWeights(const ggml_tensor& product);
  void Require(bool condition, std::string_view otherwise);

  std::vector<GraphLayer> layers_;
  std::map<const ggml_tensor*, const ggml_tensor*> written_;  // Tensors not yet attended to, and their stores.
  bool leaves_gpu_ = false;
  bool layer_has_rope_ = false;
  bool has_learned_positions_ = false;
  std::vector<size_t> attentions_;
  bool borrowers_skip_tokens_ = false;
  bool ends_with_attention_ = false;
  bool picks_outputs_ = false;
  struct State {
    ggml_tensor* tensor;
    std::set<MemoryUse> uses = {};
  };
  std::map<std::string, State> recurrent_;
  const ggml_tensor* last_attention_ = nullptr;
  std::string objection_;
};

}  // namespace kvsift
