#pragma once
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/shape.h"
#include "ggml.h"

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

/// The scratch cache's tensor that an attention's keys or values come from.
const ggml_tensor* CacheBehind(const ggml_tensor& operand);

/// Watches the nodes of one stock forward pass, and finds the attention layers or a reason to refuse the model.
class GraphSurvey {
 public:
  void Visit(const ggml_tensor& node);

  const std::vector<GraphLayer>& layers() const { return layers_; }
  /// For what a pass does not show: windows and devices.
  std::vector<GraphLayer>& layers() { return layers_; }
  /// In an order that no backend changes.
  std::vector<ggml_tensor*> RecurrentTensors() const;
  bool CanMoveKeys() const;
  bool has_learned_positions() const { return has_learned_positions_; }
  bool HasUnknownRope() const;
  /// What kvsift does not understand, to follow "it has". Empty if there is nothing.
  std::string Objection() const;

 private:
  void VisitAttention(const ggml_tensor& node);
  void FindOutputWeights(const ggml_tensor& product);
  void Require(bool condition, const char* otherwise);

  std::vector<GraphLayer> layers_;
  std::map<const ggml_tensor*, const ggml_tensor*> written_;  // Tensors not yet attended to, and their stores.
  bool layer_has_rope_ = false;
  bool has_learned_positions_ = false;
  std::map<const ggml_tensor*, int> other_readers_;
  std::map<std::string, ggml_tensor*> recurrent_;
  const ggml_tensor* last_attention_ = nullptr;
  std::string objection_;
};

}  // namespace kvsift
