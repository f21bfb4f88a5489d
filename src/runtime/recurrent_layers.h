#pragma once
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cache/page_pool.h"
#include "cache/recurrent_state.h"
#include "ggml.h"

namespace kvsift {

/// The tensors in which llama.cpp keeps the recurrent state of one sequence. Each pass borrows them for its own, and
/// the copies stay on the tensors' devices.
class RecurrentLayers {
 public:
  explicit RecurrentLayers(std::vector<ggml_tensor*> tensors) : tensors_(std::move(tensors)) {}

  size_t bytes() const;
  /// Throws MemoryError. Any thread may call it.
  std::shared_ptr<RecurrentState> Make(const std::shared_ptr<PagePool>& pool) const;

  /// Before a pass. Null starts a sequence.
  void Enter(const RecurrentState* state);
  /// After one that succeeded.
  void Leave(RecurrentState* state);

 private:
  std::vector<ggml_tensor*> tensors_;
  uint64_t passes_ = 0;
  uint64_t present_ = 0;  // The pass whose result the tensors hold, or 0.
};

}  // namespace kvsift
