#include "runtime/attention_hook.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/engine.h"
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

/// The output is [channel, head, token].
Rows<float> OutputRows(const ggml_tensor& node, void* data) {
  return {static_cast<float*>(data), node.nb[2] / sizeof(float), node.nb[1] / sizeof(float)};
}

/// Sequences of equal length lie along the last dimension, one after another. 0 if they do not.
int64_t QueryTokens(const ggml_tensor& queries) {
  return queries.ne[3] == 1 || queries.nb[3] == queries.ne[1] * queries.nb[1] ? queries.ne[1] * queries.ne[3] : 0;
}

void Become(const ggml_tensor& prototype, ggml_tensor& node) {
  node.op = GGML_OP_CUSTOM;
  std::memcpy(node.op_params, prototype.op_params, sizeof node.op_params);
}

void Skip(ggml_tensor& node) { node.flags &= ~GGML_TENSOR_FLAG_COMPUTE; }

}  // namespace

AttentionHook::AttentionHook(const GraphSurvey& survey, const ThreadTeam& team)
    : team_(team),
      prototypes_(
          ggml_init({kOperationsPerLayer * survey.attentions().size() * ggml_tensor_overhead(), nullptr, true})),
      borrowers_skip_tokens_(survey.borrowers_skip_tokens()) {
  for (const ggml_tensor* state : survey.RecurrentTensors()) states_.insert(state);
  // The cache has the sliding layers last.
  size_t next_cut = 0;
  size_t next_sliding = std::ranges::count_if(survey.layers(), [](const auto& one) { return one.shape.window == 0; });
  for (const size_t in_graph : survey.attentions()) {
    const GraphLayer& graph = survey.layers()[in_graph];
    std::vector<const Attention*>& readers = by_keys_[graph.keys].all;
    const bool borrows = !readers.empty();
    const size_t layer = borrows ? readers.front()->layer : (graph.shape.window > 0 ? next_sliding : next_cut)++;
    Group& group = borrows ? borrowers_ : writers_;
    Attention& attention =
        attentions_.emplace_back(Attention{this, &group, borrows ? group.attentions : layer, layer, borrows, graph});
    ++group.attentions;
    readers.push_back(&attention);
    if (borrows) group.pass.AddBorrower(layer);
    if (!borrows && graph.shape.window == 0) by_value_weights_[graph.value_weights] = layer;
    if (graph.shape.window == 0) {
      attention.exact_step = exact_steps_.size();
      exact_steps_.push_back({layer, borrows});
    }
    if (graph.shape.device != nullptr) continue;
    attention.prototype = Prototype(attention, Attend);
    if (borrows) continue;
    stores_[graph.keys] = Prototype(attention, StoreKeys);
    if (!graph.shape.is_latent) stores_[graph.values] = Prototype(attention, StoreValues);
  }
  if (survey.discards_last_attention()) attentions_.back().group->pass.SetFinal(attentions_.back().index);
}

const ggml_tensor* AttentionHook::Prototype(Attention& attention, ggml_custom_op_t function) {
  // The layout of a custom node's parameters is private to ggml, so ggml writes them and Visit copies them.
  return ggml_custom_4d(prototypes_.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, function, GGML_N_TASKS_MAX,
                        &attention);
}

void AttentionHook::Begin(std::span<const PassShare> shares) {
  for (Group* group : {&writers_, &borrowers_}) {
    if (group->attentions == 0) continue;
    group->shares.assign(shares.begin(), shares.end());
    group->tokens = 0;
    for (PassShare& share : group->shares) {
      if (group == &borrowers_ && borrowers_skip_tokens_) share.tokens = 1 + share.drafted;
      group->tokens += share.tokens;
    }
    group->pass.Begin(group->shares, team_.size());
  }
  if (shares[0].is_exact && shares[0].means != nullptr) {
    sparse_.Begin(exact_steps_, shares[0], borrowers_.shares.empty() ? shares[0] : borrowers_.shares[0], team_.size());
  } else {
    exact_.Begin(exact_steps_, shares, borrowers_.shares, team_.size());
  }
  for (auto& [keys, readers] : by_keys_) readers.visited = 0;
  operations_run_ = inputs_recorded_ = 0;
}

std::exception_ptr AttentionHook::End() {
  const std::exception_ptr failure = sparse_.End();
  return failure ? failure : exact_.End();
}

bool AttentionHook::VisitAttention(ggml_tensor& node) {
  const auto found = by_keys_.find(MemoryBehind(*node.src[1]));
  if (found == by_keys_.end() || found->second.visited == found->second.all.size())
    throw UnsupportedModel("the model has an attention that it did not have when it was loaded.");
  paused_at_ = found->second.all[found->second.visited++];
  const ggml_tensor* prototype = paused_at_->prototype;
  if ((prototype != nullptr) != ggml_backend_buffer_is_host(node.buffer)) return false;
  prototype != nullptr ? Become(*prototype, node) : Skip(node);
  return prototype == nullptr;
}

// To llama.cpp every pass starts its sequences, so it would clear the first row and give that to them all.
void AttentionHook::ReadOwnStates(ggml_tensor& rows) const {
  // A list that is shorter leaves out the first sequences.
  const auto sequences = static_cast<int32_t>(writers_.shares.size());
  if (rows.type != GGML_TYPE_I32 || ggml_nelements(&rows) > sequences)
    throw UnsupportedModel("the model reads its recurrent state in a way that kvsift does not know.");
  std::array<int32_t, kMaxPassSequences> own{};
  std::iota(own.begin(), own.end(), sequences - static_cast<int32_t>(ggml_nelements(&rows)));
  if (sequences > 1) ggml_backend_tensor_set(&rows, own.data(), 0, ggml_nbytes(&rows));
}

bool AttentionHook::Visit(ggml_tensor& node) {
  // In a graph that llama.cpp reuses, the nodes are custom already.
  if (node.op == GGML_OP_CUSTOM) return false;
  auto [use, memory] = MemoryUseOf(node);
  if (IsOfState(use) && !states_.contains(memory) && !ggml_is_empty(memory)) use = MemoryUse::kUnknown;
  switch (use) {
    case MemoryUse::kNone:
      // The allocator reuses an input's memory after its last reader, so it is read when one of those has just run.
      return node.op == GGML_OP_MUL_MAT && writers_.pass.RecordsInputs() && by_value_weights_.contains(node.src[0]);
    case MemoryUse::kAttend:
      return VisitAttention(node);
    case MemoryUse::kStoreEntries:
      if (const auto found = stores_.find(memory); found != stores_.end()) Become(*found->second, node);
      break;
    case MemoryUse::kRoundEntries:
    case MemoryUse::kClearState:
      Skip(node);
      break;
    case MemoryUse::kReadState:
      ReadOwnStates(RowsRead(node));
      break;
    case MemoryUse::kWriteState:
      break;
    case MemoryUse::kUnknown:
      throw UnsupportedModel(Cat("the model is not supported: it has ", DescribeUnknownUse(node), "."));
  }
  return false;
}

/// The spilled entries are on the host's side of the bus, so the queries come to them.
void AttentionHook::AttendExactlyOnHost(size_t step, const ggml_tensor& node) {
  const std::vector<float> queries = Fetch(*node.src[0]);
  std::vector<float> output = Fetch(node);
  exact_.FetchNewest(step);
  team_.Together([&](size_t thread, size_t threads) {
    exact_.Attend(step, QueryRows(*node.src[0], queries.data()), OutputRows(node, output.data()), {thread, threads});
  });
  ggml_tensor writable = node;
  ggml_backend_tensor_set(&writable, output.data(), 0, ggml_nbytes(&node));
}

void AttentionHook::Inspect(const ggml_tensor& node) {
  if (node.op == GGML_OP_FLASH_ATTN_EXT) {
    const Attention& attention = *paused_at_;
    const ggml_tensor& queries = *node.src[0];
    Group& group = *attention.group;
    if (std::cmp_not_equal(QueryTokens(queries), group.tokens)) return Abandon();
    if (group.pass.RecordsQueries(attention.layer))
      group.pass.RecordQueries(attention.layer, QueryRows(queries, Fetch(queries).data()), {0, 1});
    AttendOnGpu({attention.layer, node, *attention.graph.keys, *attention.graph.values, attention.borrows},
                group.shares, group.pass);
    if (attention.exact_step && exact_.is_active()) AttendExactlyOnHost(*attention.exact_step, node);
    ++operations_run_;
    return;
  }
  const ggml_tensor& source = *node.src[1];
  if (std::cmp_not_equal(source.ne[1], writers_.tokens)) return;
  Rows<const float> inputs = StoredRows(source, 0);
  const std::vector<float> fetched = ggml_backend_buffer_is_host(source.buffer) ? std::vector<float>() : Fetch(source);
  if (!fetched.empty()) inputs.data = fetched.data();
  writers_.pass.RecordInputs(by_value_weights_.at(node.src[0]), inputs);
  ++inputs_recorded_;
}

bool AttentionHook::RanWhole() const {
  return operations_run_ == stores_.size() + attentions_.size() &&
         inputs_recorded_ == (writers_.pass.RecordsInputs() ? writers_.shares[0].cache->shape().layers.size() : 0);
}

void AttentionHook::Wipe() const {
  for (const Attention& attention : attentions_) {
    if (attention.graph.shape.device == nullptr || attention.borrows) continue;
    for (const PassShare& share : attention.group->shares)
      WipeNewest(share.cache->layer(attention.layer), share.tokens);
  }
}

/// Null if the node is not for the tokens that the cache has room for.
const AttentionHook::Attention* AttentionHook::Enter(void* data, int64_t tokens, int thread) {
  const auto* attention = static_cast<const Attention*>(data);
  if (std::cmp_not_equal(tokens, attention->group->tokens)) return nullptr;
  if (thread == 0) ++attention->hook->operations_run_;
  return attention;
}

void AttentionHook::StoreKeys(ggml_tensor* node, int thread, int threads, void* data) {
  if (const Attention* attention = Enter(data, node->src[0]->ne[1], thread)) {
    attention->group->pass.WriteKeys(attention->layer, StoredRows(*node->src[0], attention->graph.shape.key_size),
                                     WorkerOf(thread, threads));
  }
}

void AttentionHook::StoreValues(ggml_tensor* node, int thread, int threads, void* data) {
  if (const Attention* attention = Enter(data, node->src[0]->ne[1], thread)) {
    attention->group->pass.WriteValues(attention->layer, StoredRows(*node->src[0], attention->graph.shape.value_size),
                                       WorkerOf(thread, threads));
  }
}

void AttentionHook::Attend(ggml_tensor* node, int thread, int threads, void* data) {
  const ggml_tensor& queries = *node->src[0];
  AttentionHook& hook = *static_cast<const Attention*>(data)->hook;
  const Attention* attention = Enter(data, QueryTokens(queries), thread);
  if (attention == nullptr) return hook.Abandon();
  const Rows<const float> rows = QueryRows(queries, queries.data);
  attention->group->pass.Attend(attention->index, rows, OutputRows(*node, node->data), WorkerOf(thread, threads));
  if (attention->exact_step && hook.exact_.is_active())
    hook.exact_.Attend(*attention->exact_step, rows, OutputRows(*node, node->data), WorkerOf(thread, threads));
  if (attention->exact_step && hook.sparse_.is_active())
    hook.sparse_.Attend(*attention->exact_step, rows, OutputRows(*node, node->data), WorkerOf(thread, threads));
}

}  // namespace kvsift
