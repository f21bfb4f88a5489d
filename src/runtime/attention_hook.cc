#include "runtime/attention_hook.h"

#include <cstring>
#include <utility>

namespace kvsift {
namespace {

constexpr size_t kOperationsPerLayer = 3;

Worker WorkerOf(int thread, int threads) { return {static_cast<size_t>(thread), static_cast<size_t>(threads)}; }

/// A store's source is [all heads' channels, token].
Rows<const float> StoredRows(const ggml_tensor& source, size_t head_size) {
  return {static_cast<const float*>(source.data), source.nb[1] / sizeof(float), head_size};
}

}  // namespace

AttentionHook::AttentionHook(std::span<const GraphLayer> layers)
    : prototypes_(ggml_init({kOperationsPerLayer * layers.size() * ggml_tensor_overhead(), nullptr, true})) {
  for (size_t index = 0; index < layers.size(); ++index) {
    const GraphLayer& layer = layers[index];
    stores_[layer.keys] = Add(index, layer.shape, StoreKeys);
    stores_[layer.values] = Add(index, layer.shape, StoreValues);
    attentions_[layer.keys] = Add(index, layer.shape, Attend);
    layers_by_value_weights_[layer.value_weights] = index;
  }
}

const AttentionHook::Operation* AttentionHook::Add(size_t layer, const LayerShape& shape, ggml_custom_op_t function) {
  Operation& operation = operations_.emplace_back(Operation{this, layer, shape});
  // The layout of a custom node's parameters is private to ggml, so ggml writes them and Visit copies them.
  operation.prototype =
      ggml_custom_4d(prototypes_.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, function, GGML_N_TASKS_MAX, &operation);
  return &operation;
}

void AttentionHook::Begin(std::span<const PassShare> shares, size_t threads) {
  pass_.Begin(shares, threads);
  tokens_ = 0;
  for (const PassShare& share : shares) tokens_ += share.tokens;
  operations_run_ = inputs_recorded_ = 0;
}

bool AttentionHook::Visit(ggml_tensor& node) {
  // The allocator reuses an input's memory after its last reader, so it is read when one of those has just run.
  if (node.op == GGML_OP_MUL_MAT) return pass_.RecordsInputs() && layers_by_value_weights_.contains(node.src[0]);
  // In a graph that llama.cpp reuses, the nodes are custom already.
  const bool is_store = node.op == GGML_OP_SET_ROWS;
  if (!is_store && node.op != GGML_OP_FLASH_ATTN_EXT) return false;
  const auto& operations = is_store ? stores_ : attentions_;
  const auto found = operations.find(is_store ? node.view_src : node.src[1]->view_src);
  if (found == operations.end()) return false;
  node.op = GGML_OP_CUSTOM;
  std::memcpy(node.op_params, found->second->prototype->op_params, sizeof node.op_params);
  return false;
}

void AttentionHook::Inspect(const ggml_tensor& node) {
  const ggml_tensor& inputs = *node.src[1];
  if (std::cmp_not_equal(inputs.ne[1], tokens_)) return;
  pass_.RecordInputs(layers_by_value_weights_.at(node.src[0]), StoredRows(inputs, 0));
  ++inputs_recorded_;
}

bool AttentionHook::RanWhole() const {
  return operations_run_ == operations_.size() && inputs_recorded_ == (pass_.RecordsInputs() ? attentions_.size() : 0);
}

/// Null if the node is not for the tokens that the cache has room for.
const AttentionHook::Operation* AttentionHook::Enter(void* data, int64_t tokens, int thread) {
  const auto* operation = static_cast<const Operation*>(data);
  if (std::cmp_not_equal(tokens, operation->hook->tokens_)) return nullptr;
  if (thread == 0) ++operation->hook->operations_run_;
  return operation;
}

void AttentionHook::StoreKeys(ggml_tensor* node, int thread, int threads, void* data) {
  if (const Operation* op = Enter(data, node->src[0]->ne[1], thread)) {
    op->hook->pass_.WriteKeys(op->layer, StoredRows(*node->src[0], op->shape.key_size), WorkerOf(thread, threads));
  }
}

void AttentionHook::StoreValues(ggml_tensor* node, int thread, int threads, void* data) {
  if (const Operation* op = Enter(data, node->src[0]->ne[1], thread)) {
    op->hook->pass_.WriteValues(op->layer, StoredRows(*node->src[0], op->shape.value_size), WorkerOf(thread, threads));
  }
}

void AttentionHook::Attend(ggml_tensor* node, int thread, int threads, void* data) {
  // Queries are [channel, token, head], and the output is [channel, head, token].
  const ggml_tensor& queries = *node->src[0];
  if (const Operation* op = Enter(data, queries.ne[1], thread)) {
    op->hook->pass_.Attend(
        op->layer,
        {static_cast<const float*>(queries.data), queries.nb[1] / sizeof(float), queries.nb[2] / sizeof(float)},
        {static_cast<float*>(node->data), node->nb[2] / sizeof(float), node->nb[1] / sizeof(float)},
        WorkerOf(thread, threads));
  }
}

}  // namespace kvsift
