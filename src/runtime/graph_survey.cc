#include "runtime/graph_survey.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/strings.h"
#include "runtime/gpu/gpu_graph.h"
#include "runtime/rope_survey.h"

namespace kvsift {
namespace {

/// The `op_params` of GGML_OP_FLASH_ATTN_EXT.
struct AttentionParams {
  float scale;
  float alibi_bias;
  float soft_cap;
  int32_t precision;
  std::array<int32_t, 12> unknown;
};
static_assert(sizeof(AttentionParams) == GGML_MAX_OP_PARAMS);

/// Its operands: queries, keys, values, a mask, sinks, and each sequence's cells.
constexpr size_t kAttentionOperands = 6;

/// The mask is llama.cpp's plain causal one if the graph does no more than convert an input.
bool IsPlainMask(const ggml_tensor* mask) {
  if (mask != nullptr && mask->op == GGML_OP_CPY) mask = mask->src[0];
  return mask != nullptr && mask->op == GGML_OP_NONE;
}

/// Whether it has nothing that kvsift's attention would leave out.
bool IsPlainAttention(const ggml_tensor& node, const AttentionParams& params) {
  const ggml_tensor* cells = node.src[5];
  return (cells == nullptr || cells->op == GGML_OP_NONE) && params.unknown == decltype(params.unknown)() &&
         std::ranges::none_of(std::span(node.src).subspan(kAttentionOperands), std::identity());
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

void GraphSurvey::Require(bool condition, std::string_view otherwise) {
  if (!condition && objection_.empty()) objection_ = otherwise;
}

void GraphSurvey::Visit(const ggml_tensor& node) {
  const auto [use, memory] = MemoryUseOf(node);
  if (use == MemoryUse::kUnknown) Require(false, DescribeUnknownUse(node));
  if (use == MemoryUse::kStoreEntries) {
    const bool is_attended = std::ranges::count(layers_, memory, &GraphLayer::keys) > 0;
    Require(written_.emplace(memory, &node).second && !is_attended, "a cache that is written twice in a pass");
  }
  if (IsOfState(use)) VisitState(*memory, use);
  if (node.op == GGML_OP_FLASH_ATTN_EXT) VisitAttention(node);
  if (use != MemoryUse::kNone) {
    ends_with_attention_ = use == MemoryUse::kAttend;
    picks_outputs_ = false;
  } else if (node.op == GGML_OP_GET_ROWS && node.src[0]->op != GGML_OP_NONE && node.src[1]->op == GGML_OP_NONE) {
    picks_outputs_ = true;
  }
  if (node.op == GGML_OP_MUL_MAT) FindOutputWeights(node);
  layer_has_rope_ = layer_has_rope_ || node.op == GGML_OP_ROPE;
  if (node.op == GGML_OP_GET_ROWS && std::string_view(node.src[0]->name).starts_with("position_embd"))
    has_learned_positions_ = true;
}

void GraphSurvey::VisitState(ggml_tensor& state, MemoryUse use) {
  Require(state.type == GGML_TYPE_F32 && ggml_is_matrix(&state), "an unknown kind of recurrent state");
  if (ggml_is_empty(&state)) return;
  State& seen = recurrent_.try_emplace(state.name, &state).first->second;
  Require(seen.tensor == &state, "two recurrent states of one name");
  seen.uses.insert(use);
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
  const ggml_tensor* key_cache = MemoryBehind(keys);
  const ggml_tensor* value_cache = MemoryBehind(values);
  const bool is_beside_cache =
      key_cache != nullptr && value_cache != nullptr &&
      (ggml_backend_buffer_is_host(node.buffer)
           ? ggml_backend_buffer_is_host(key_cache->buffer)
           : ggml_backend_buffer_get_type(node.buffer) == ggml_backend_buffer_get_type(key_cache->buffer));
  Require(is_beside_cache, "attention that does not run beside a cache");
  leaves_gpu_ = leaves_gpu_ || (!is_beside_cache && ggml_backend_buffer_is_host(node.buffer));
  if (!is_beside_cache) return;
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
  Require(IsPlainAttention(node, params), "attention that selects its entries, or takes an unknown operand");
  Require(IsPlainMask(node.src[3]), "a mask that is not plainly causal");
  Require(queries.type == GGML_TYPE_F32 && queries.nb[0] == sizeof(float) && keys.ne[2] == values.ne[2] &&
              queries.ne[2] % keys.ne[2] == 0,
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
  const GraphLayer layer{key_cache, value_cache, shape, rope, product == nullptr ? nullptr : product->src[0]};
  const size_t stores = written_.erase(key_cache) + written_.erase(value_cache);
  if (stores == 0) return VisitBorrower(node, layer);
  Require(stores == (is_latent ? 1U : 2U), "layers that share only their keys or their values");
  attentions_.push_back(layers_.size());
  layers_.push_back(layer);
  last_attention_ = &node;
}

void GraphSurvey::VisitBorrower(const ggml_tensor& node, const GraphLayer& borrower) {
  const auto traits = [](const GraphLayer& layer) {
    const LayerShape& shape = layer.shape;
    return std::tie(layer.keys, layer.values, shape.kv_heads, shape.group, shape.key_size, shape.value_size,
                    shape.scale, shape.soft_cap, shape.slopes, shape.sinks);
  };
  const auto lender = std::ranges::find(layers_, traits(borrower), traits);
  Require(lender != layers_.end(), "a layer that reads another's cache with other heads or rules");
  if (lender == layers_.end()) return;
  attentions_.push_back(lender - layers_.begin());
  borrowers_skip_tokens_ = node.src[0]->ne[1] < last_attention_->src[0]->ne[1];
}

std::vector<ggml_tensor*> GraphSurvey::RecurrentTensors() const {
  std::vector<ggml_tensor*> tensors;
  tensors.reserve(recurrent_.size());
  for (const auto& [name, state] : recurrent_) tensors.push_back(state.tensor);
  return tensors;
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
  if (!written_.empty()) return "a layer that cannot run as flash attention";
  for (const auto& [name, state] : recurrent_) {
    if (state.uses.size() < 3)
      return Cat("a state, ", Quote(name), ", that is not cleared, read and written as a recurrent one");
  }
  return "";
}

}  // namespace kvsift
