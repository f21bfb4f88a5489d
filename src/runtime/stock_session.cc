#include "runtime/stock_session.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kvsift/error.h"
#include "runtime/engine_parts.h"

namespace kvsift {
namespace {

ggml_type TypeOf(CacheType type) {
  return std::array{GGML_TYPE_F16, GGML_TYPE_F32, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}.at(static_cast<size_t>(type));
}

llama_context_params StockParams(const Engine& engine, size_t capacity, bool flash_attention, CacheType type) {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = static_cast<uint32_t>(std::max(capacity, engine.micro_batch()));
  params.n_ubatch = static_cast<uint32_t>(engine.micro_batch());
  params.flash_attn_type = flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.type_k = params.type_v = TypeOf(type);
  return params;
}

}  // namespace

StockSession::StockSession(const Model& model, size_t capacity, bool flash_attention, CacheType type)
    : model_(model), capacity_(capacity), flash_attention_(flash_attention), type_(type) {
  const Engine& engine = model.engine();
  context_ = std::make_unique<Context>(engine.weights(), StockParams(engine, capacity, flash_attention, type),
                                       engine.parts_->team);
}

bool StockSession::CanQuantize(const Model& model) {
  const auto block = static_cast<size_t>(ggml_blck_size(GGML_TYPE_Q8_0));
  return std::ranges::all_of(model.engine().facts().layers, [&](const LayerShape& layer) {
    return layer.key_size % block == 0 && layer.value_size % block == 0;
  });
}

size_t StockSession::Bytes(CacheType type, size_t f16_bytes) {
  return ggml_row_size(TypeOf(type), static_cast<int64_t>(f16_bytes / sizeof(ggml_fp16_t)));
}

void StockSession::Fill(size_t tokens) {
  if (tokens == 0) return;
  // A second context claims the cells and computes nothing. Its state is copied, so the one measured stays stock.
  const Engine& engine = model_.engine();
  llama_context_params params = StockParams(engine, capacity_, flash_attention_, type_);
  params.cb_eval = [](ggml_tensor* node, bool /*ask*/, void* /*data*/) {
    node->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
    return false;
  };
  std::unique_ptr<Context> stock =
      std::exchange(context_, std::make_unique<Context>(engine.weights(), params, engine.parts_->team));
  Feed(std::vector<Token>(tokens));
  std::vector<uint8_t> state(llama_state_seq_get_size(context_->get(), 0));
  llama_state_seq_get_data(context_->get(), state.data(), state.size(), 0);
  context_ = std::move(stock);
  if (llama_state_seq_set_data(context_->get(), state.data(), state.size(), 0) == 0) {
    throw Error("llama.cpp cannot fill its cache.");
  }
}

StockSession::~StockSession() = default;

std::span<const float> StockSession::Feed(std::span<const Token> tokens) {
  const Engine& engine = model_.engine();
  const std::scoped_lock lock(engine.parts_->mutex);
  std::span<const float> logits;
  while (!tokens.empty()) {
    const size_t count = std::min(tokens.size(), engine.micro_batch());
    logits = context_->Decode(tokens.first(count), next_position_);
    next_position_ += static_cast<int32_t>(count);
    tokens = tokens.subspan(count);
  }
  return logits;
}

void StockSession::Rewind(size_t tokens) {
  next_position_ = static_cast<int32_t>(tokens);
  llama_memory_seq_rm(context_->memory(), 0, next_position_, -1);
}

}  // namespace kvsift
