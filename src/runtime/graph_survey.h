#pragma once
#include <map>
#include <optional>
#include <set>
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

/// Watches the nodes of one stock forward pass, and finds the attention layers or a reason to refuse the model.
class GraphSurvey {
 public:
  void Visit(const ggml_tensor& node);

  const std::vector<GraphLayer>& layers() const { return layers_; }
  /// One per layer, or none if the keys cannot be moved to other positions.
  std::vector<Rope> Ropes() const;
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
  std::set<const ggml_tensor*> read_elsewhere_;
  const ggml_tensor* mask_ = nullptr;
  const ggml_tensor* last_attention_ = nullptr;
  std::string objection_;
};

}  // namespace kvsift
