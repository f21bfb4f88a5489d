#include "runtime/mask_probe.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "runtime/context.h"

namespace kvsift {
namespace {

/// Records how many cells each layer's first token sees.
bool CountSeen(ggml_tensor* node, bool asks, void* data) {
  if (asks) {
    // A mask is an input, or a conversion of one.
    if (node->op != GGML_OP_CPY) node->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
    return node->op == GGML_OP_FLASH_ATTN_EXT;
  }
  std::vector<ggml_fp16_t> mask(node->src[3]->ne[0]);
  ggml_backend_tensor_get(node->src[3], mask.data(), 0, mask.size() * sizeof(ggml_fp16_t));
  static_cast<std::vector<size_t>*>(data)->push_back(
      std::ranges::count_if(mask, [](ggml_fp16_t bias) { return ggml_fp16_to_fp32(bias) > -65504; }));
  return true;
}

}  // namespace

bool ProbeMasks(llama_model& model, const ThreadTeam& team, GraphSurvey& survey) {
  const int32_t window = llama_model_n_swa(&model);
  if (window < 3 || window > 1 << 28) return false;
  std::vector<size_t> seen;
  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_ubatch = 8;
  params.n_seq_max = 3;
  params.kv_unified = true;
  params.op_offload = false;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  params.cb_eval = CountSeen;
  params.cb_eval_user_data = &seen;
  Context context(model, params, team);
  // The last token has the others just outside its window, just inside, and before the start of its chunk, if the
  // model has those. A sequence's positions must follow each other, so other sequences lend it the gap.
  for (const auto [first, tokens, lender] : {std::array{window, 2, 1}, std::array{2 * window - 1, 1, 2}}) {
    context.Decode(std::vector<Token>(tokens), first);
    llama_memory_seq_cp(context.memory(), 0, lender, -1, -1);
    llama_memory_seq_rm(context.memory(), 0, -1, -1);
  }
  for (const llama_seq_id lender : {1, 2}) llama_memory_seq_cp(context.memory(), lender, 0, -1, -1);
  seen.clear();
  context.Decode(std::array<Token, 1>{}, 2 * window);
  const std::vector<size_t> behind = std::exchange(seen, {});
  // As for an image whose patches see each other.
  llama_memory_clear(context.memory(), false);
  llama_set_causal_attn(context.get(), false);
  context.Decode(std::array<Token, 2>{}, 0);

  const std::vector<size_t>& attentions = survey.attentions();
  if (behind.size() != attentions.size() || seen.size() != attentions.size()) return false;
  constexpr size_t kInChunk = 1;
  constexpr size_t kInWindow = 3;
  constexpr size_t kAll = 4;
  for (size_t index = 0; index < attentions.size(); ++index) {
    const size_t first = std::ranges::find(attentions, attentions[index]) - attentions.begin();
    const size_t count = behind[index];
    if (count != behind[first] || (count != kInChunk && count != kInWindow && count != kAll)) return false;
    LayerShape& shape = survey.layers()[attentions[index]].shape;
    shape.window = count == kAll ? 0 : window;
    shape.is_chunked = count == kInChunk;
    shape.is_always_causal = seen[first] == 1;
  }
  return true;
}

}  // namespace kvsift
