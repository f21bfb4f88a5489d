#include "runtime/graph_survey.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "runtime/rope_survey.h"

namespace kvsift {
namespace {

/// The `op_params` of GGML_OP_FLASH_ATTN_EXT.
struct AttentionParams {
  float scale;
  float alibi_bias;
  float soft_cap;
};

bool IsView(const ggml_tensor& node) {
  return node.op == GGML_OP_VIEW || node.op == GGML_OP_RESHAPE || node.op == GGML_OP_PERMUTE ||
         node.op == GGML_OP_TRANSPOSE;
}

/// The mask is llama.cpp's plain causal one if the graph does no more than convert an input.
bool IsPlainMask(const ggml_tensor* mask) {
  if (mask != nullptr && mask->op == GGML_OP_CPY) mask = mask->src[0];
  return mask != nullptr && mask->op == GGML_OP_NONE;
}

/// The product with a weight that `node` is computed from, by its first operands alone. Null if there is none.
const ggml_tensor* ProductBehind(const ggml_tensor* node) {
  while (node != nullptr && node->op != GGML_OP_MUL_MAT) node = node->src[0];
  const bool is_plain = node != nullptr && node->src[0]->op == GGML_OP_NONE && node->src[1]->type == GGML_TYPE_F32 &&
                        node->src[1]->nb[0] == sizeof(float);
  return is_plain ? node : nullptr;
}

}  // namespace

void GraphSurvey::Require(bool condition, const char* otherwise) {
  if (!condition && objection_.empty()) objection_ = otherwise;
}

void GraphSurvey::Visit(const ggml_tensor& node) {
  if (node.op == GGML_OP_FLASH_ATTN_EXT) {
    VisitAttention(node);
  } else if (node.op == GGML_OP_SET_ROWS) {
    written_[node.view_src] = &node;
  } else if (!IsView(node)) {
    for (const ggml_tensor* source : node.src) {
      if (source != nullptr) read_elsewhere_.insert(source->view_src != nullptr ? source->view_src : source);
    }
  }
  if (node.op == GGML_OP_MUL_MAT) FindOutputWeights(node);
  layer_has_rope_ = layer_has_rope_ || node.op == GGML_OP_ROPE;
  if (node.op == GGML_OP_ROPE && node.src[2] != nullptr) {
    // llama.cpp picks these by the size of its own cache, which here is one micro-batch.
    Require(std::string_view(node.src[2]->name).find("rope_factors") == std::string_view::npos, "long-RoPE factors");
  }
}

void GraphSurvey::FindOutputWeights(const ggml_tensor& product) {
  const ggml_tensor* operand = product.src[1];
  while (IsView(*operand) || operand->op == GGML_OP_CONT) operand = operand->src[0];
  const ggml_tensor& weights = *product.src[0];
  if (operand != last_attention_ || weights.op != GGML_OP_NONE || !ggml_is_matrix(&weights)) return;
  if (weights.ne[0] == operand->ne[0] * operand->ne[1]) layers_.back().output_weights = &weights;
}

void GraphSurvey::VisitAttention(const ggml_tensor& node) {
  const ggml_tensor& queries = *node.src[0];
  const ggml_tensor& keys = *node.src[1];
  const ggml_tensor& values = *node.src[2];
  std::optional<Rope> rope = Rope();
  if (std::exchange(layer_has_rope_, false) && written_.contains(keys.view_src)) {
    rope = RopeOfKeys(*written_.at(keys.view_src), keys.ne[0]);
  }
  const auto store = written_.find(values.view_src);
  const ggml_tensor* product = store == written_.end() ? nullptr : ProductBehind(store->second->src[0]);
  AttentionParams params{};
  std::memcpy(&params, node.op_params, sizeof params);
  Require(params.alibi_bias == 0, "an ALiBi bias");
  Require(params.soft_cap == 0, "a soft cap on attention logits");
  Require(node.src[4] == nullptr, "learned attention sinks");
  Require(keys.view_src != values.view_src, "latent attention");
  Require(written_.erase(keys.view_src) + written_.erase(values.view_src) == 2, "layers without a cache of their own");
  Require(IsPlainMask(node.src[3]) && (mask_ == nullptr || mask_ == node.src[3]), "a mask that is not plainly causal");
  Require(queries.type == GGML_TYPE_F32 && queries.nb[0] == sizeof(float) && queries.ne[3] == 1 &&
              keys.ne[2] == values.ne[2] && queries.ne[2] % keys.ne[2] == 0,
          "an unknown layout of attention heads");
  mask_ = node.src[3];
  const LayerShape shape{.kv_heads = static_cast<size_t>(keys.ne[2]),
                         .group = static_cast<size_t>(queries.ne[2] / keys.ne[2]),
                         .key_size = static_cast<size_t>(keys.ne[0]),
                         .value_size = static_cast<size_t>(values.ne[0]),
                         .scale = params.scale,
                         .input_size = product == nullptr ? 0 : static_cast<size_t>(product->src[1]->ne[0])};
  Require(shape.key_size <= kMaxHeadSize && shape.value_size <= kMaxHeadSize, "heads of more than 1024 channels");
  layers_.push_back({keys.view_src, values.view_src, shape, rope, product == nullptr ? nullptr : product->src[0]});
  last_attention_ = &node;
}

std::vector<Rope> GraphSurvey::Ropes() const {
  std::vector<Rope> ropes;
  for (const GraphLayer& layer : layers_) {
    if (!layer.rope) return {};
    ropes.push_back(*layer.rope);
  }
  // With no RoPE anywhere, positions are learned and baked into the keys.
  return std::ranges::all_of(ropes, [](const Rope& rope) { return rope.frequencies.empty(); }) ? std::vector<Rope>()
                                                                                               : ropes;
}

bool GraphSurvey::HasUnknownRope() const {
  return std::ranges::any_of(layers_, [](const GraphLayer& layer) { return !layer.rope; });
}

std::string GraphSurvey::Objection() const {
  if (!objection_.empty()) return objection_;
  if (layers_.empty()) return "no attention that llama.cpp runs as flash attention";
  for (const GraphLayer& layer : layers_) {
    if (read_elsewhere_.contains(layer.keys) || read_elsewhere_.contains(layer.values)) {
      return "a cache that is read outside attention";
    }
  }
  for (const auto& [tensor, store] : written_) {
    if (std::string_view(tensor->name).starts_with("cache_")) return "a layer that cannot run as flash attention";
  }
  return "";
}

}  // namespace kvsift
