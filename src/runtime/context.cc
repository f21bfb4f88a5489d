#include "runtime/context.h"

#include <numeric>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/backend.h"

namespace kvsift {

Context::Context(llama_model& model, llama_context_params params, const ThreadTeam& team)
    : vocabulary_(llama_vocab_n_tokens(llama_model_get_vocab(&model))) {
  params.n_batch = params.n_ubatch;
  params.n_threads = params.n_threads_batch = static_cast<int32_t>(team.size());
  params.op_offload = false;
  TakeLoggedError();
  context_.reset(llama_init_from_model(&model, params));
  if (!context_)
    throw MemoryError(Cat("llama.cpp cannot set up the model; memory may be short (", TakeLoggedError(), ")."));
  llama_attach_threadpool(context_.get(), team.pool(), team.pool());
}

std::span<const float> Context::Decode(std::span<const Token> tokens, int32_t first_position) {
  tokens_.assign(tokens.begin(), tokens.end());
  return Run(llama_batch_get_one(tokens_.data(), static_cast<int32_t>(tokens.size())), first_position);
}

std::span<const float> Context::Decode(float* embeddings, size_t count, int32_t first_position) {
  return Run({.n_tokens = static_cast<int32_t>(count), .embd = embeddings}, first_position);
}

std::span<const float> Context::Run(llama_batch batch, int32_t first_position) {
  positions_.resize(batch.n_tokens);
  std::iota(positions_.begin(), positions_.end(), first_position);
  batch.pos = positions_.data();
  TakeLoggedError();
  const int32_t status = llama_decode(context_.get(), batch);
  constexpr int32_t kAborted = 2;
  if (status == kAborted) throw Cancelled();
  const float* logits = status == 0 ? llama_get_logits_ith(context_.get(), -1) : nullptr;
  if (logits == nullptr) throw Error(Cat("llama.cpp failed to run the model (", TakeLoggedError(), ")."));
  return {logits, vocabulary_};
}

}  // namespace kvsift
