#include "runtime/window_probe.h"

#include <algorithm>
#include <array>
#include <cmath>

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

std::optional<std::vector<size_t>> ProbeWindows(llama_model& model, const ThreadTeam& team) {
  const int32_t window = llama_model_n_swa(&model);
  if (window < 3 || window > 1 << 28) return std::nullopt;
  std::vector<size_t> seen;
  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_ubatch = 8;
  params.n_seq_max = 2;
  params.kv_unified = true;
  params.op_offload = false;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  params.cb_eval = CountSeen;
  params.cb_eval_user_data = &seen;
  Context context(model, params, team);
  // The last token has the others just outside its window, just inside, and before the start of its chunk, if the
  // model has those. A sequence's positions must follow each other, so another one lends it the gap.
  context.Decode(std::array<Token, 2>{}, window);
  llama_memory_seq_cp(context.memory(), 0, 1, -1, -1);
  llama_memory_seq_rm(context.memory(), 0, -1, -1);
  context.Decode(std::array<Token, 1>{}, 2 * window - 1);
  llama_memory_seq_cp(context.memory(), 1, 0, -1, -1);
  seen.clear();
  context.Decode(std::array<Token, 1>{}, 2 * window);
  for (size_t& layer : seen) {
    if (layer != 3 && layer != 4) return std::nullopt;
    layer = layer == 3 ? window : 0;
  }
  return seen;
}

}  // namespace kvsift
