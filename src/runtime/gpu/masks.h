#pragma once
#include <map>
#include <span>
#include <vector>

#include "cache/attention/batch_item.h"
#include "runtime/gpu/columns.h"
#include "runtime/gpu/gpu_graph.h"

namespace kvsift {

/// One sequence's share of some rows on a GPU. Its newest entries are those of the pass's tokens.
struct Reader {
  const BatchItem* item;
  size_t first_token;  // Among the pass's.
  const Columns* columns;
  const LayerStore* store;  // It has the tags of at least those.

  size_t first_new() const { return columns->size() - item->tokens; }
};

/// Neighbours in a pass, who share rows.
using Readers = std::span<const Reader>;

inline size_t TokensOf(Readers readers) {
  return readers.back().first_token + readers.back().item->tokens - readers.front().first_token;
}

/// The rows of some heads: for each, a stem that ends with its entries, and then columns.
struct RowShape {
  size_t stem_rows = 0;
  std::vector<size_t> stems = {0};  // Or one for each head, if they differ.
  size_t columns = 0;

  size_t rows() const { return stem_rows + columns; }
};

/// What a graph's attentions are told of their readers. Layers with the same columns share it, so a step uploads what
/// stock llama.cpp does.
class Masks {
 public:
  explicit Masks(GpuGraph& graph) : graph_(graph) {}

  /// For each of their tokens.
  ggml_tensor* NewColumns(Readers readers);
  /// In f16, as [row, token, 1, stem], for some of their tokens. Only the columns in which tokens differ are uploaded
  /// for each. It holds until the next call, so its user must be added before that.
  ggml_tensor* Of(Readers readers, const RowShape& shape, TokenRange tokens);

 private:
  using Key = std::vector<size_t>;
  struct Mask {
    ggml_tensor* repeated = nullptr;
    ggml_tensor* patched = nullptr;
    size_t first_token = 0;
  };

  GpuGraph& graph_;
  std::map<Key, ggml_tensor*> new_columns_;
  std::map<Key, ggml_tensor*> patches_;
  std::map<Key, Mask> masks_;
};

}  // namespace kvsift
