#include "runtime/graph_survey.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <ranges>
#include <string_view>
#include <utility>

#include "runtime/gpu/gpu_graph.h"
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

/// As ggml derives them from the greatest bias.
std::vector<float> AlibiSlopes(float bias, size_t heads) {
  const size_t even = std::bit_floor(heads);
  std::vector<float> slopes;
  for (size_t head = 0; bias > 0 && head < heads; ++head) {
    const float step = head < even ? static_cast<float>(head + 1) : static_cast<float>(head - even) + 0.5F;
    slopes.push_back(std::exp2(-bias * step / static_cast<float>(even)));
  }
  return slopes;
}

}  // namespace

const ggml_tensor* CacheBehind(const ggml_tensor& operand) {
  // llama.cpp rounds an f32 cache to f16 first.
  return (operand.op == GGML_OP_CPY ? *operand.src[0] : operand).view_src;
}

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
      if (source != nullptr) ++other_readers_[source->view_src != nullptr ? source->view_src : source];
    }
  }
  if (node.op == GGML_OP_MUL_MAT) FindOutputWeights(node);
  layer_has_rope_ = layer_has_rope_ || node.op == GGML_OP_ROPE;
  if (node.op == GGML_OP_GET_ROWS && std::string_view(node.src[0]->name).starts_with("position_embd"))
    has_learned_positions_ = true;
  const std::string_view viewed = node.view_src != nullptr ? node.view_src->name : "";
  if (viewed.starts_with("cache_r_") || viewed.starts_with("cache_s_")) {
    Require(node.view_src->type == GGML_TYPE_F32 && ggml_is_vector(node.view_src),
            "an unknown kind of recurrent state");
    if (!ggml_is_empty(node.view_src)) recurrent_[std::string(viewed)] = node.view_src;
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
  const ggml_tensor* key_cache = CacheBehind(keys);
  const ggml_tensor* value_cache = CacheBehind(values);
  const bool is_beside_cache =
      key_cache != nullptr && value_cache != nullptr &&
      (ggml_backend_buffer_is_host(node.buffer)
           ? ggml_backend_buffer_is_host(key_cache->buffer)
           : ggml_backend_buffer_get_type(node.buffer) == ggml_backend_buffer_get_type(key_cache->buffer));
  Require(is_beside_cache,
          "attention that does not run beside a cache (with -ngl, this GPU may lack flash attention for its heads)");
  if (!is_beside_cache) return;
  if (keys.op == GGML_OP_CPY) --other_readers_[key_cache];
  if (values.op == GGML_OP_CPY) --other_readers_[value_cache];
  const bool is_latent = key_cache == value_cache;
  std::optional<Rope> rope = Rope();
  if (std::exchange(layer_has_rope_, false) && written_.contains(key_cache)) {
    rope = RopeOfKeys(*written_.at(key_cache), keys.ne[0]);
  }
  const auto store = is_latent ? written_.end() : written_.find(value_cache);
  const ggml_tensor* product = store == written_.end() ? nullptr : ProductBehind(store->second->src[0]);
  AttentionParams params{};
  std::memcpy(&params, node.op_params, sizeof params);
  Require(!is_latent || (keys.ne[2] == 1 && (values.op == GGML_OP_CPY ? *values.src[0] : values).view_offs == 0),
          "an unknown kind of latent attention");
  Require(written_.erase(key_cache) + written_.erase(value_cache) == (is_latent ? 1 : 2),
          "layers without a cache of their own");
  Require(IsPlainMask(node.src[3]), "a mask that is not plainly causal");
  Require(queries.type == GGML_TYPE_F32 && queries.nb[0] == sizeof(float) && queries.ne[3] == 1 &&
              keys.ne[2] == values.ne[2] && queries.ne[2] % keys.ne[2] == 0,
          "an unknown layout of attention heads");
  const LayerShape shape{.kv_heads = static_cast<size_t>(keys.ne[2]),
                         .group = static_cast<size_t>(queries.ne[2] / keys.ne[2]),
                         .key_size = static_cast<size_t>(keys.ne[0]),
                         .value_size = static_cast<size_t>(values.ne[0]),
                         .scale = params.scale,
                         .input_size = product == nullptr ? 0 : static_cast<size_t>(product->src[1]->ne[0]),
                         .soft_cap = params.soft_cap,
                         .slopes = AlibiSlopes(params.alibi_bias, queries.ne[2]),
                         .sinks = node.src[4] == nullptr ? std::vector<float>() : Fetch(*node.src[4]),
                         .is_latent = is_latent};
  Require(shape.key_size <= kMaxHeadSize && shape.value_size <= kMaxHeadSize, "heads of more than 1024 channels");
  layers_.push_back({key_cache, value_cache, shape, rope, product == nullptr ? nullptr : product->src[0]});
  last_attention_ = &node;
}

std::vector<ggml_tensor*> GraphSurvey::RecurrentTensors() const {
  const auto tensors = std::views::values(recurrent_);
  return {tensors.begin(), tensors.end()};
}

bool GraphSurvey::CanMoveKeys() const {
  // With neither RoPE nor ALiBi anywhere, positions are baked into the keys, unless recurrent layers keep the order.
  const auto has_positions = [](const GraphLayer& layer) {
    return !layer.shape.slopes.empty() || (layer.rope && !layer.rope->frequencies.empty());
  };
  return !HasUnknownRope() && !has_learned_positions_ &&
         (!recurrent_.empty() || std::ranges::any_of(layers_, has_positions));
}

bool GraphSurvey::HasUnknownRope() const {
  return std::ranges::any_of(layers_, [](const GraphLayer& layer) { return !layer.rope; });
}

std::string GraphSurvey::Objection() const {
  if (!objection_.empty()) return objection_;
  if (layers_.empty()) return "no attention that llama.cpp runs as flash attention";
  const auto is_read = [&](const ggml_tensor* cache) {
    return other_readers_.contains(cache) && other_readers_.at(cache) > 0;
  };
  for (const GraphLayer& layer : layers_) {
    if (is_read(layer.keys) || is_read(layer.values)) {
      return "a cache that is read outside attention";
    }
  }
  for (const auto& [tensor, store] : written_) {
    if (std::string_view(tensor->name).starts_with("cache_")) return "a layer that cannot run as flash attention";
  }
  return "";
}

}  // namespace kvsift
