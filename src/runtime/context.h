#pragma once
#include <cstdint>
#include <span>
#include <vector>

#include "cache/images/image_parts.h"
#include "kvsift/model.h"
#include "llama-cpp.h"
#include "runtime/thread_team.h"

namespace kvsift {

/// A llama.cpp context on the team's threads, and the batch that it runs next.
class Context {
 public:
  /// Throws MemoryError if llama.cpp cannot create it.
  Context(llama_model& model, llama_context_params params, const ThreadTeam& team);

  /// Empties the batch.
  void Clear();
  /// Adds the tokens of one more sequence, whose last `outputs` predict. A batch holds at most a micro-batch.
  void Add(std::span<const Token> tokens, int32_t first_position, size_t outputs = 1);
  /// Adds more tokens to the last sequence, which all predict. To llama.cpp they are a sequence of their own.
  void AddBranch(std::span<const Token> tokens, int32_t first_position);
  /// As Add, for rows of embeddings. Under multi-axis RoPE, any `places` count from `first_position`.
  void AddEmbeddings(const float* rows, size_t count, int32_t first_position, std::span<const PatchPlace> places);
  /// Throws Cancelled if the abort callback stopped it.
  void Run();
  /// What a sequence of the batch predicts after its last token, or one that many `earlier`. Valid until the next Run.
  std::span<const float> Logits(size_t sequence, size_t earlier = 0) const;
  /// The same for the last layer's output, in a context that gives it for an MTP head.
  std::span<const float> Hidden(size_t sequence, size_t earlier = 0) const;
  /// In an MTP head's context: gives each token of the batch its row of those.
  void SetHidden(std::span<const float> rows);

  /// All four, for one sequence.
  std::span<const float> Decode(std::span<const Token> tokens, int32_t first_position);

  llama_context* get() const { return context_.get(); }
  llama_memory_t memory() const { return llama_get_memory(context_.get()); }

 private:
  void EndSequence(int32_t last_token, size_t outputs);

  llama_context_ptr context_;
  llama_batch_ext_ptr batch_;
  size_t vocabulary_;
  size_t width_;
  size_t hidden_width_;
  llama_seq_id next_sequence_ = 0;
  std::vector<int32_t> last_tokens_;  // Per sequence.
  /// By token, those that have been asked for. llama.cpp waits for its devices at each call.
  mutable std::vector<const float*> logits_;
};

}  // namespace kvsift
