#include "runtime/context.h"

#include <array>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/backend.h"

namespace kvsift {

Context::Context(llama_model& model, llama_context_params params, const ThreadTeam& team)
    : vocabulary_(llama_vocab_n_tokens(llama_model_get_vocab(&model))),
      width_(llama_model_n_embd_inp(&model)),
      hidden_width_(llama_model_n_embd_out(&model)) {
  params.n_batch = params.n_ubatch;
  params.n_threads = params.n_threads_batch = static_cast<int32_t>(team.size());
  TakeLoggedError();
  context_.reset(llama_init_from_model(&model, params));
  if (!context_)
    throw MemoryError(Cat("llama.cpp cannot set up the model; memory may be short (", TakeLoggedError(), ")."));
  llama_attach_threadpool(context_.get(), team.pool(), team.pool());
  batch_.reset(llama_batch_ext_init(context_.get()));
}

void Context::Clear() {
  last_tokens_.clear();
  next_sequence_ = 0;
  llama_batch_ext_clear(batch_.get());
}

void Context::EndSequence(int32_t last_token, size_t outputs) {
  for (int32_t index = last_token - static_cast<int32_t>(outputs) + 1; index <= last_token; ++index) {
    if (!llama_batch_ext_set_output_logits(batch_.get(), index, true)) throw Error("llama.cpp refused a batch.");
  }
  last_tokens_.push_back(last_token);
  ++next_sequence_;
}

void Context::Add(std::span<const Token> tokens, int32_t first_position, size_t outputs) {
  int32_t index = -1;
  for (const Token token : tokens) {
    index = llama_batch_ext_add_token(batch_.get(), next_sequence_, token);
    if (!llama_batch_ext_set_pos(batch_.get(), index, &first_position)) throw Error("llama.cpp refused a token.");
    ++first_position;
  }
  EndSequence(index, outputs);
}

void Context::AddBranch(std::span<const Token> tokens, int32_t first_position) {
  last_tokens_.pop_back();
  Add(tokens, first_position, tokens.size());
}

void Context::AddEmbeddings(const float* rows, size_t count, int32_t first_position,
                            std::span<const PatchPlace> places) {
  int32_t index = -1;
  for (size_t row = 0; row < count; ++row) {
    const auto step = static_cast<int32_t>(row);
    const PatchPlace place = places.empty() ? PatchPlace{step, step, step} : places[row];
    // A model with one axis reads the first alone, and none reads the last.
    const std::array<llama_pos, 4> axes = {first_position + place.time, first_position + place.row,
                                           first_position + place.column, 0};
    index = llama_batch_ext_add_embd(batch_.get(), next_sequence_, {rows + row * width_, 1, width_});
    if (!llama_batch_ext_set_pos(batch_.get(), index, axes.data())) throw Error("llama.cpp refused an embedding.");
  }
  EndSequence(index, 1);
}

void Context::Run() {
  logits_.assign(last_tokens_.empty() ? 0 : last_tokens_.back() + 1, nullptr);
  TakeLoggedError();
  const int32_t status = llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch_.get());
  constexpr int32_t kAborted = 2;
  if (status == kAborted) throw Cancelled();
  if (status != 0) throw Error(Cat("llama.cpp failed to run the model (", TakeLoggedError(), ")."));
}

std::span<const float> Context::Logits(size_t sequence, size_t earlier) const {
  const int32_t token = last_tokens_[sequence] - static_cast<int32_t>(earlier);
  const float*& logits = logits_.at(token);
  if (logits == nullptr) logits = llama_get_logits_ith(context_.get(), token);
  if (logits == nullptr) throw Error(Cat("llama.cpp gave no logits (", TakeLoggedError(), ")."));
  return {logits, vocabulary_};
}

std::span<const float> Context::Hidden(size_t sequence, size_t earlier) const {
  const float* row =
      llama_get_embeddings_nextn_ith(context_.get(), last_tokens_[sequence] - static_cast<int32_t>(earlier));
  return {row, row != nullptr ? hidden_width_ : 0};
}

void Context::SetHidden(std::span<const float> rows) {
  for (size_t row = 0; row < rows.size() / hidden_width_; ++row) {
    if (!llama_batch_ext_set_embd_state(batch_.get(), static_cast<int32_t>(row),
                                        {&rows[row * hidden_width_], 1, hidden_width_}))
      throw Error("llama.cpp refused a hidden state.");
  }
}

std::span<const float> Context::Decode(std::span<const Token> tokens, int32_t first_position) {
  Clear();
  Add(tokens, first_position);
  Run();
  return Logits(0);
}

}  // namespace kvsift
