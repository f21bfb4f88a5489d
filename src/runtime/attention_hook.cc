#include "runtime/attention_hook.h"

#include <cstring>
#include <utility>

#include "runtime/gpu/gpu_attention.h"
#include "runtime/gpu/gpu_graph.h"

namespace kvsift {
namespace {

constexpr size_t kOperationsPerLayer = 3;

Worker WorkerOf(int thread, int threads) { return {static_cast<size_t>(thread), static_cast<size_t>(threads)}; }

/// A store's source is [all heads' channels, token].
Rows<const float> StoredRows(const ggml_tensor& source, size_t head_size) {
  return {static_cast<const float*>(source.data), source.nb[1] / sizeof(float), head_size};
}

/// Queries are [channel, token, head].
Rows<const float> QueryRows(const ggml_tensor& queries, const void* data) {
  return {static_cast<const float*>(data), queries.nb[1] / sizeof(float), queries.nb[2] / sizeof(float)};
}

void Become(const ggml_tensor& prototype, ggml_tensor& node) {
  node.op = GGML_OP_CUSTOM;
  std::memcpy(node.op_params, prototype.op_params, sizeof node.op_params);
}

void Skip(ggml_tensor& node) { node.flags &= ~GGML_TENSOR_FLAG_COMPUTE; }

}  // namespace

AttentionHook::AttentionHook(const GraphSurvey& survey)
    : prototypes_(ggml_init({kOperationsPerLayer * survey.layers().size() * ggml_tensor_overhead(), nullptr, true})) {
  for (const ggml_tensor* tensor : survey.RecurrentTensors()) recurrent_.insert(tensor);
  for (const GraphLayer& graph : survey.layers()) {
    Side& side = graph.shape.window > 0 ? sliding_ : cut_;
    Layer& layer = layers_.emplace_back(Layer{this, &side, side.layers++, graph});
    by_cache_[graph.keys] = by_cache_[graph.values] = &layer;
    if (&side == &cut_) by_value_weights_[graph.value_weights] = layer.index;
    if (graph.shape.device != nullptr) continue;
    stores_[graph.keys] = Prototype(layer, StoreKeys);
    if (!graph.shape.is_latent) stores_[graph.values] = Prototype(layer, StoreValues);
    layer.attention = Prototype(layer, Attend);
  }
}

const ggml_tensor* AttentionHook::Prototype(Layer& layer, ggml_custom_op_t function) {
  // The layout of a custom node's parameters is private to ggml, so ggml writes them and Visit copies them.
  return ggml_custom_4d(prototypes_.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, function, GGML_N_TASKS_MAX, &layer);
}

void AttentionHook::Begin(std::span<const PassShare> shares, size_t threads) {
  cut_.shares.assign(shares.begin(), shares.end());
  cut_.pass.Begin(shares, threads);
  if (sliding_.layers > 0) {
    sliding_.shares = cut_.shares;
    for (PassShare& share : sliding_.shares) share.cache = share.cache->sliding();
    sliding_.pass.Begin(sliding_.shares, threads);
  }
  tokens_ = 0;
  for (const PassShare& share : shares) tokens_ += share.tokens;
  operations_run_ = inputs_recorded_ = 0;
}

bool AttentionHook::VisitAttention(ggml_tensor& node) {
  const auto found = by_cache_.find(CacheBehind(*node.src[1]));
  if (found == by_cache_.end()) return false;
  const ggml_tensor* prototype = found->second->attention;
  if ((prototype != nullptr) != ggml_backend_buffer_is_host(node.buffer)) return false;
  prototype != nullptr ? Become(*prototype, node) : Skip(node);
  return prototype == nullptr;
}

// In a graph that llama.cpp reuses, the nodes are custom already.
bool AttentionHook::Visit(ggml_tensor& node) {
  switch (node.op) {
    case GGML_OP_MUL_MAT:
      // The allocator reuses an input's memory after its last reader, so it is read when one of those has just run.
      return cut_.pass.RecordsInputs() && by_value_weights_.contains(node.src[0]);
    case GGML_OP_FLASH_ATTN_EXT:
      return VisitAttention(node);
    case GGML_OP_SET_ROWS:
      if (const auto found = stores_.find(node.view_src); found != stores_.end()) Become(*found->second, node);
      return false;
    case GGML_OP_CPY:
      // It would round an f32 scratch cache, for an attention that does not run.
      if (by_cache_.contains(node.src[0]->view_src)) Skip(node);
      return false;
    case GGML_OP_SCALE:
      // To llama.cpp every pass starts a sequence, whose state it would clear.
      if (recurrent_.contains(node.view_src)) Skip(node);
      return false;
    default:
      return false;
  }
}

void AttentionHook::Inspect(const ggml_tensor& node) {
  const bool is_attention = node.op == GGML_OP_FLASH_ATTN_EXT;
  const ggml_tensor& source = *node.src[is_attention ? 0 : 1];
  if (std::cmp_not_equal(source.ne[1], tokens_)) return;
  if (is_attention) {
    const Layer& layer = *by_cache_.at(CacheBehind(*node.src[1]));
    Side& side = *layer.side;
    if (side.pass.RecordsQueries())
      side.pass.RecordQueries(layer.index, QueryRows(source, Fetch(source).data()), {0, 1});
    AttendOnGpu({layer.index, node, *layer.graph.keys, *layer.graph.values}, side.shares, side.pass);
    ++operations_run_;
    return;
  }
  Rows<const float> inputs = StoredRows(source, 0);
  const std::vector<float> fetched = ggml_backend_buffer_is_host(source.buffer) ? std::vector<float>() : Fetch(source);
  if (!fetched.empty()) inputs.data = fetched.data();
  cut_.pass.RecordInputs(by_value_weights_.at(node.src[0]), inputs);
  ++inputs_recorded_;
}

bool AttentionHook::RanWhole() const {
  return operations_run_ == stores_.size() + layers_.size() &&
         inputs_recorded_ == (cut_.pass.RecordsInputs() ? cut_.layers : 0);
}

void AttentionHook::Wipe() const {
  for (const Layer& layer : layers_) {
    if (layer.graph.shape.device == nullptr) continue;
    for (const PassShare& share : layer.side->shares) WipeNewest(share, layer.index);
  }
}

/// Null if the node is not for the tokens that the cache has room for.
const AttentionHook::Layer* AttentionHook::Enter(void* data, int64_t tokens, int thread) {
  const auto* layer = static_cast<const Layer*>(data);
  if (std::cmp_not_equal(tokens, layer->hook->tokens_)) return nullptr;
  if (thread == 0) ++layer->hook->operations_run_;
  return layer;
}

void AttentionHook::StoreKeys(ggml_tensor* node, int thread, int threads, void* data) {
  if (const Layer* layer = Enter(data, node->src[0]->ne[1], thread)) {
    layer->side->pass.WriteKeys(layer->index, StoredRows(*node->src[0], layer->graph.shape.key_size),
                                WorkerOf(thread, threads));
  }
}

void AttentionHook::StoreValues(ggml_tensor* node, int thread, int threads, void* data) {
  if (const Layer* layer = Enter(data, node->src[0]->ne[1], thread)) {
    layer->side->pass.WriteValues(layer->index, StoredRows(*node->src[0], layer->graph.shape.value_size),
                                  WorkerOf(thread, threads));
  }
}

void AttentionHook::Attend(ggml_tensor* node, int thread, int threads, void* data) {
  const ggml_tensor& queries = *node->src[0];
  if (const Layer* layer = Enter(data, queries.ne[1], thread)) {
    // The output is [channel, head, token].
    layer->side->pass.Attend(
        layer->index, QueryRows(queries, queries.data),
        {static_cast<float*>(node->data), node->nb[2] / sizeof(float), node->nb[1] / sizeof(float)},
        WorkerOf(thread, threads));
  }
}

}  // namespace kvsift
