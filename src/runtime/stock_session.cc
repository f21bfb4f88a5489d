#include "runtime/stock_session.h"

#include <algorithm>

#include "runtime/engine_parts.h"

namespace kvsift {

StockSession::StockSession(const Model& model, size_t capacity, bool flash_attention, CacheType type) : model_(model) {
  const Engine& engine = model.engine();
  llama_context_params params = llama_context_default_params();
  params.n_ctx = static_cast<uint32_t>(std::max(capacity, engine.micro_batch()));
  params.n_ubatch = static_cast<uint32_t>(engine.micro_batch());
  params.flash_attn_type = flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.type_k = params.type_v = type == CacheType::kF32 ? GGML_TYPE_F32 : GGML_TYPE_F16;
  context_ = std::make_unique<Context>(engine.weights(), params, engine.parts_->team);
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
