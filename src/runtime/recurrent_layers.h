#pragma once
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "cache/page_pool.h"
#include "cache/recurrent_state.h"
#include "ggml-cpp.h"

namespace kvsift {

class Gpu;

/// The sizes and devices of one sequence's recurrent state.
class RecurrentShape {
 public:
  struct Part {
    int64_t floats;
    ggml_backend_buffer_type_t memory;
    Gpu* gpu;  // Null on the host.
  };

  /// From llama.cpp's tensors, which have a row for each sequence.
  RecurrentShape(std::span<ggml_tensor* const> tensors, const std::function<Gpu*(const ggml_tensor&)>& gpu_of);

  size_t bytes() const;
  /// Throws MemoryError. Any thread may call it.
  std::shared_ptr<RecurrentState> Make(const std::shared_ptr<PagePool>& pool) const;

 private:
  std::vector<Part> parts_;
};

/// Lends those tensors' rows to the sequences of a pass, in order. The copies stay on the tensors' devices.
class RecurrentLayers {
 public:
  RecurrentLayers(std::span<ggml_tensor* const> tensors, size_t sequences);

  /// Before a pass. Null starts a sequence.
  void Enter(size_t sequence, const RecurrentState* state);
  /// After one that succeeded.
  void Leave(size_t sequence, RecurrentState* state);
  /// Must follow each of those two, whose copies on a GPU are only queued.
  void Await();

 private:
  struct Row {
    std::vector<ggml_tensor*> tensors;
    uint64_t version = 0;  // Of the state that they hold, or 0.
  };

  void Copy(const ggml_tensor& from, ggml_tensor& to);

  ggml_context_ptr views_;
  std::map<ggml_backend_buffer_type_t, ggml_backend_ptr> streams_;
  bool has_queued_ = false;
  std::vector<Row> rows_;
};

}  // namespace kvsift
