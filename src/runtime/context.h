#pragma once
#include <cstdint>
#include <span>
#include <vector>

#include "kvsift/model.h"
#include "llama-cpp.h"
#include "runtime/thread_team.h"

namespace kvsift {

/// A llama.cpp context for one sequence, on the team's threads.
class Context {
 public:
  /// Throws MemoryError if llama.cpp cannot create it.
  Context(llama_model& model, llama_context_params params, const ThreadTeam& team);

  /// Runs at most one micro-batch and returns the last token's logits, which are valid until the next call.
  /// Throws Cancelled if the abort callback stopped it.
  std::span<const float> Decode(std::span<const Token> tokens, int32_t first_position);

  /// The same for `count` rows of input embeddings.
  std::span<const float> Decode(float* embeddings, size_t count, int32_t first_position);

  llama_context* get() const { return context_.get(); }
  llama_memory_t memory() const { return llama_get_memory(context_.get()); }

 private:
  std::span<const float> Run(llama_batch batch, int32_t first_position);

  llama_context_ptr context_;
  size_t vocabulary_;
  std::vector<Token> tokens_;
  std::vector<llama_pos> positions_;
};

}  // namespace kvsift
