#pragma once
#include <cstdint>
#include <span>
#include <vector>

#include "kvsift/model.h"
#include "llama-cpp.h"
#include "runtime/thread_team.h"
#include "runtime/vision/image_parts.h"

namespace kvsift {

/// A llama.cpp context on the team's threads, and the batch that it runs next.
class Context {
 public:
  /// Throws MemoryError if llama.cpp cannot create it.
  Context(llama_model& model, llama_context_params params, const ThreadTeam& team);

  /// Empties the batch.
  void Clear();
  /// Adds the tokens of one more sequence. A batch holds at most a micro-batch.
  void Add(std::span<const Token> tokens, int32_t first_position, bool predicts = true);
  /// For a batch of patches under multi-axis RoPE: gives each its place, counted from `start`.
  void Place(std::span<const PatchPlace> places, int32_t start);
  /// With `embeddings`, a row of them stands in for each token. Throws Cancelled if the abort callback stopped it.
  void Run(const float* embeddings = nullptr);
  /// What a sequence of the batch predicts after its last token. Valid until the next Run.
  std::span<const float> Logits(size_t sequence) const;

  /// All four, for one sequence.
  std::span<const float> Decode(std::span<const Token> tokens, int32_t first_position);

  llama_context* get() const { return context_.get(); }
  llama_memory_t memory() const { return llama_get_memory(context_.get()); }

 private:
  llama_context_ptr context_;
  size_t vocabulary_;
  bool has_axes_;
  std::vector<llama_seq_id> ids_;
  std::vector<int32_t> last_tokens_;  // Per sequence.
  // Per token.
  std::vector<Token> tokens_;
  std::vector<llama_pos> positions_;
  std::vector<int32_t> id_counts_;
  std::vector<llama_seq_id*> id_lists_;
  std::vector<int8_t> predicts_;
};

}  // namespace kvsift
