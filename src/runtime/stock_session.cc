#include "runtime/stock_session.h"

#include <algorithm>
#include <utility>

#include "kvsift/error.h"
#include "runtime/cache_types.h"
#include "runtime/loaded_model.h"

namespace kvsift {
namespace {

llama_context_params StockParams(const Engine& engine, const LlamaFlags& flags, size_t capacity, bool flash_attention,
                                 CacheType type, bool is_offloaded) {
  llama_context_params params = flags.ForContext();
  params.n_ctx = static_cast<uint32_t>(std::max(capacity, engine.micro_batch()));
  params.n_ubatch = static_cast<uint32_t>(engine.micro_batch());
  params.flash_attn_type = flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.type_k = params.type_v = TypeOf(type);
  // As in llama.cpp's own programs.
  params.swa_full = false;
  params.offload_kqv = params.offload_kqv && is_offloaded;
  return params;
}

}  // namespace

StockSession::StockSession(const Model& model, size_t capacity, bool flash_attention, CacheType type, bool is_offloaded)
    : model_(model), capacity_(capacity), flash_attention_(flash_attention), type_(type), is_offloaded_(is_offloaded) {
  const Engine& engine = model.engine();
  context_ = std::make_unique<Context>(
      engine.weights(), StockParams(engine, engine.loaded_->flags, capacity, flash_attention, type, is_offloaded),
      engine.loaded_->team);
  const std::scoped_lock lock(engine.loaded_->mutex);
  model.engine().UseOwnScales();
  engine.loaded_->loras.Apply(*context_->get());
}

bool StockSession::CanQuantize(const Model& model) {
  const auto block = static_cast<size_t>(ggml_blck_size(GGML_TYPE_Q8_0));
  return std::ranges::all_of(model.engine().facts().layers, [&](const LayerShape& layer) {
    return layer.key_size % block == 0 && layer.value_size % block == 0;
  });
}

size_t StockSession::Bytes(const Model& model, CacheType type, size_t tokens) {
  const size_t recurrent = model.info().recurrent_bytes;
  const size_t elements = (model.engine().facts().FullBytes(tokens) - recurrent) / sizeof(ggml_fp16_t);
  return ggml_row_size(TypeOf(type), static_cast<int64_t>(elements)) + recurrent;
}

void StockSession::Fill(size_t tokens) {
  if (tokens == 0) return;
  // A second context claims the cells and computes nothing. Its state is copied, so the one measured stays stock.
  const Engine& engine = model_.engine();
  llama_context_params params =
      StockParams(engine, engine.loaded_->flags, capacity_, flash_attention_, type_, is_offloaded_);
  params.cb_eval = [](ggml_tensor* node, bool /*ask*/, void* /*data*/) {
    node->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
    return false;
  };
  std::unique_ptr<Context> stock =
      std::exchange(context_, std::make_unique<Context>(engine.weights(), params, engine.loaded_->team));
  Feed(std::vector<Token>(tokens));
  std::vector<uint8_t> state(llama_state_seq_get_size(context_->get(), 0));
  llama_state_seq_get_data(context_->get(), state.data(), state.size(), 0);
  context_ = std::move(stock);
  if (llama_state_seq_set_data(context_->get(), state.data(), state.size(), 0) == 0) {
    throw Error("llama.cpp cannot fill its cache.");
  }
}

StockSession::~StockSession() = default;

std::span<const float> StockSession::Feed(std::span<const Token> tokens, const ImageParts* images) {
  const Engine& engine = model_.engine();
  const std::scoped_lock lock(engine.loaded_->mutex);
  std::span<const float> logits;
  while (!tokens.empty()) {
    if (ImageParts::IsPatch(tokens[0])) {
      const ImagePart& part = images->Of(tokens[0]);
      next_position_ = engine.loaded_->projector->FeedStock(part, *context_->get(), next_position_);
      tokens = tokens.subspan(part.tokens);
      logits = {};
      continue;
    }
    const size_t count = ImageParts().Batch(tokens, engine.micro_batch());
    logits = context_->Decode(tokens.first(count), next_position_);
    next_position_ += static_cast<int32_t>(count);
    tokens = tokens.subspan(count);
  }
  return logits;
}

StockSession::Mark StockSession::Here() const {
  Mark mark{next_position_};
  if (next_position_ == 0 || model_.engine().facts().bounded.empty()) return mark;
  std::vector<uint8_t>& state = mark.bounded_state;
  state.resize(llama_state_seq_get_size_ext(context_->get(), 0, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY));
  llama_state_seq_get_data_ext(context_->get(), state.data(), state.size(), 0, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
  return mark;
}

void StockSession::Rewind(const Mark& mark) {
  const std::vector<uint8_t>& state = mark.bounded_state;
  if (!state.empty() && llama_state_seq_set_data_ext(context_->get(), state.data(), state.size(), 0,
                                                     LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY) == 0)
    throw Error("llama.cpp cannot go back in its cache.");
  next_position_ = mark.position;
  llama_memory_seq_rm(context_->memory(), 0, next_position_, -1);
}

}  // namespace kvsift
