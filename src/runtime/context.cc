#include "runtime/context.h"

#include <algorithm>
#include <numeric>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/backend.h"

namespace kvsift {

Context::Context(llama_model& model, llama_context_params params, const ThreadTeam& team)
    : vocabulary_(llama_vocab_n_tokens(llama_model_get_vocab(&model))),
      has_axes_(llama_model_rope_type(&model) == LLAMA_ROPE_TYPE_MROPE ||
                llama_model_rope_type(&model) == LLAMA_ROPE_TYPE_IMROPE),
      ids_(params.n_seq_max) {
  std::iota(ids_.begin(), ids_.end(), 0);
  params.n_batch = params.n_ubatch;
  params.n_threads = params.n_threads_batch = static_cast<int32_t>(team.size());
  TakeLoggedError();
  context_.reset(llama_init_from_model(&model, params));
  if (!context_)
    throw MemoryError(Cat("llama.cpp cannot set up the model; memory may be short (", TakeLoggedError(), ")."));
  llama_attach_threadpool(context_.get(), team.pool(), team.pool());
}

void Context::Clear() {
  last_tokens_.clear();
  tokens_.clear();
  positions_.clear();
  id_lists_.clear();
  predicts_.clear();
}

void Context::Add(std::span<const Token> tokens, int32_t first_position, bool predicts) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  while (positions_.size() < tokens_.size()) positions_.push_back(first_position++);
  id_counts_.resize(tokens_.size(), 1);
  id_lists_.resize(tokens_.size(), &ids_.at(last_tokens_.size()));
  predicts_.resize(tokens_.size());
  predicts_.back() = static_cast<int8_t>(predicts);
  last_tokens_.push_back(static_cast<int32_t>(tokens_.size()) - 1);
}

void Context::Place(std::span<const PatchPlace> places, int32_t start) {
  positions_.clear();
  for (const auto axis : {&PatchPlace::time, &PatchPlace::row, &PatchPlace::column}) {
    for (const PatchPlace& place : places) positions_.push_back(start + place.*axis);
  }
}

void Context::Run(const float* embeddings) {
  // Embeddings need a position on each of four axes, one axis after another. The last is unused.
  const size_t count = tokens_.size();
  if (embeddings != nullptr && has_axes_) {
    while (positions_.size() < 3 * count) positions_.push_back(llama_pos{positions_[positions_.size() - count]});
    positions_.resize(4 * count);
  }
  TakeLoggedError();
  const int32_t status = llama_decode(context_.get(), {.n_tokens = static_cast<int32_t>(tokens_.size()),
                                                       .token = embeddings == nullptr ? tokens_.data() : nullptr,
                                                       .embd = const_cast<float*>(embeddings),
                                                       .pos = positions_.data(),
                                                       .n_seq_id = id_counts_.data(),
                                                       .seq_id = id_lists_.data(),
                                                       .logits = predicts_.data()});
  constexpr int32_t kAborted = 2;
  if (status == kAborted) throw Cancelled();
  if (status != 0) throw Error(Cat("llama.cpp failed to run the model (", TakeLoggedError(), ")."));
}

std::span<const float> Context::Logits(size_t sequence) const {
  const float* logits = llama_get_logits_ith(context_.get(), last_tokens_[sequence]);
  if (logits == nullptr) throw Error(Cat("llama.cpp gave no logits (", TakeLoggedError(), ")."));
  return {logits, vocabulary_};
}

std::span<const float> Context::Decode(std::span<const Token> tokens, int32_t first_position) {
  Clear();
  Add(tokens, first_position);
  Run();
  return Logits(0);
}

}  // namespace kvsift
