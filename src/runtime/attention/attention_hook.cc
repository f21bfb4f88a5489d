#include "runtime/attention/attention_hook.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/attention/nodes.h"
#include "runtime/engine.h"
#include "runtime/gpu/gpu_graph.h"

namespace kvsift {
namespace {

/// For a large batch, ggml copies weights from the host to a GPU, and names the copy DEVICE#NAME#NUMBER.
std::string_view WeightName(const ggml_tensor& weights) {
  std::string_view name = weights.name;
  name.remove_prefix(name.find('#') + 1);
  return name.substr(0, name.find('#'));
}

}  // namespace

AttentionHook::AttentionHook(const GraphSurvey& survey, const ThreadTeam& team)
    : team_(team), gpus_(team), borrowers_skip_tokens_(survey.borrowers_skip_tokens()) {
  for (const ggml_tensor* state : survey.RecurrentTensors()) states_.insert(state);
  // The cache has the sliding layers last.
  size_t next_cut = 0;
  size_t next_sliding = std::ranges::count_if(survey.layers(), [](const auto& one) { return one.shape.window == 0; });
  for (const size_t in_graph : survey.attentions()) {
    const GraphLayer& graph = survey.layers()[in_graph];
    std::vector<AttentionBackend*>& readers = by_keys_[graph.keys].all;
    const bool borrows = !readers.empty();
    const size_t layer = borrows ? readers.front()->site.layer : (graph.shape.window > 0 ? next_sliding : next_cut)++;
    AttentionGroup& group = borrows ? borrowers_ : writers_;
    AttentionSite site{group, full_, borrows ? group.attentions : layer, layer, borrows, graph};
    ++group.attentions;
    if (borrows) group.paged.AddBorrower(layer);
    if (graph.shape.window == 0) {
      site.full_step = full_steps_.size();
      full_steps_.push_back({layer, borrows});
    }
    backends_.push_back(graph.shape.device != nullptr ? MakeGpuBackend(site, gpus_, team) : MakeCpuBackend(site));
    readers.push_back(backends_.back().get());
    if (!borrows) AddStores(graph, *readers.back());
  }
  if (!survey.discards_last_attention()) return;
  const AttentionSite& last = backends_.back()->site;
  last.group.paged.SetFinal(last.index);
  if (last.full_step) full_steps_.back().is_final = true;
}

void AttentionHook::AddStores(const GraphLayer& graph, AttentionBackend& writer) {
  if (graph.shape.window == 0 && graph.value_weights != nullptr)
    by_value_weights_[WeightName(*graph.value_weights)] = writer.site.layer;
  stores_[graph.keys] = {&writer, EntryPart::kKey};
  if (!graph.shape.is_latent) stores_[graph.values] = {&writer, EntryPart::kValue};
}

void AttentionHook::Begin(std::span<const BatchItem> items, const std::stop_token& stop) {
  for (AttentionGroup* group : {&writers_, &borrowers_}) {
    if (group->attentions == 0) continue;
    group->items.assign(items.begin(), items.end());
    group->tokens = 0;
    for (BatchItem& item : group->items) {
      if (group == &borrowers_ && borrowers_skip_tokens_) item.tokens = 1 + item.drafted;
      group->tokens += item.tokens;
    }
    group->paged.Begin(group->items, team_.size());
  }
  gpus_.Begin(items, stop);
  for (FullAttention::Step& step : full_steps_)
    step.is_elsewhere = items[0].cache->shape().layers[step.layer].device != nullptr && !gpus_.attends_on_host();
  full_.Begin(full_steps_, items, borrowers_.items, team_.size());
  for (auto& [keys, readers] : by_keys_) readers.visited = 0;
  inputs_recorded_ = 0;
}

std::exception_ptr AttentionHook::End(bool has_failed) {
  const size_t inputs = writers_.paged.RecordsInputs() ? writers_.items[0].cache->shape().layers.size() : 0;
  const size_t whole = std::ranges::count_if(backends_, &AttentionBackend::TakeVerdict);
  if (whole < backends_.size() || inputs_recorded_ != inputs) Abandon();
  const std::exception_ptr on_host = full_.End();
  const std::exception_ptr on_gpus = gpus_.End(has_failed || on_host);
  // That is why llama.cpp failed, if it did.
  return on_gpus || has_failed ? on_gpus : on_host;
}

bool AttentionHook::VisitAttention(ggml_tensor& node) {
  const auto found = by_keys_.find(MemoryBehind(*node.src[1]));
  if (found == by_keys_.end() || found->second.visited == found->second.all.size())
    throw UnsupportedModel("the model has an attention that it did not have when it was loaded.");
  paused_at_ = found->second.all[found->second.visited++];
  return paused_at_->TakeAttention(node);
}

// To llama.cpp every pass starts its sequences, so it would clear the first row and give that to them all.
void AttentionHook::ReadOwnStates(ggml_tensor& rows) const {
  // A list that is shorter leaves out the first sequences.
  const auto sequences = static_cast<int32_t>(writers_.items.size());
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
      return node.op == GGML_OP_MUL_MAT && writers_.paged.RecordsInputs() &&
             by_value_weights_.contains(WeightName(*node.src[0]));
    case MemoryUse::kAttend:
      return VisitAttention(node);
    case MemoryUse::kStoreEntries:
      if (const auto found = stores_.find(memory); found != stores_.end())
        found->second.first->TakeStore(found->second.second, node);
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

void AttentionHook::Inspect(const ggml_tensor& node) {
  gpus_.Unlock();
  if (node.op == GGML_OP_FLASH_ATTN_EXT) return paused_at_->Finish(node);
  const ggml_tensor& source = *node.src[1];
  if (std::cmp_not_equal(source.ne[1], writers_.tokens)) return;
  Rows<const float> inputs = StoredRows(source, 0);
  const std::vector<float> fetched = ggml_backend_buffer_is_host(source.buffer) ? std::vector<float>() : Fetch(source);
  if (!fetched.empty()) inputs.data = fetched.data();
  writers_.paged.RecordInputs(by_value_weights_.at(WeightName(*node.src[0])), inputs);
  ++inputs_recorded_;
}

void AttentionHook::Wipe() const {
  for (const auto& backend : backends_) backend->Wipe();
}

}  // namespace kvsift
