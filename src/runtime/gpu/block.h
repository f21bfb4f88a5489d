#pragma once
#include <array>
#include <span>
#include <vector>

#include "runtime/gpu/gpu_graph.h"

namespace kvsift {

/// Where a layer's entries lie among the rows of one tensor.
///
/// The newest entries, as many as the shortest head has, lie in *columns*, which every head has. What a longer head
/// holds before those is its *stem*. Neighbouring heads of similar length form a *band*: their stems are padded to one
/// length, so that one call of flash attention serves them all.
class RowPlan {
 public:
  struct Band {
    size_t first_head;
    size_t heads;
    size_t stem;
    size_t first_row;
  };

  /// With room for `columns`, and some to grow. `is_whole` is as in LayerForm.
  RowPlan(std::vector<size_t> stems, size_t columns, bool is_whole);

  const std::vector<size_t>& stems() const { return stems_; }
  const std::vector<Band>& bands() const { return bands_; }
  size_t columns() const { return columns_; }
  size_t rows() const { return rows_; }
  /// What attention's lengths are rounded to.
  size_t granule() const { return granule_; }
  int32_t StemRow(size_t head, size_t slot) const {
    return static_cast<int32_t>(column_rows_[head] - stems_[head] + slot);
  }
  int32_t ColumnRow(size_t head, size_t column) const { return static_cast<int32_t>(column_rows_[head] + column); }

 private:
  std::vector<size_t> stems_;
  size_t granule_;
  size_t columns_;
  std::vector<Band> bands_;
  std::vector<size_t> column_rows_;  // Per head, that of column 0.
  size_t rows_ = 0;
};

/// A RowPlan's rows, in a buffer of their own. They start as zeros, since attention multiplies masked rows too.
class RowStore {
 public:
  /// Throws MemoryError. The Gpu's mutex is not held.
  RowStore(Gpu& gpu, const PageLayout& layout, RowPlan plan, const std::shared_ptr<PagePool>& pool);

  const RowPlan& plan() const { return plan_; }
  size_t bytes() const { return bytes_; }
  /// A latent layer has no values.
  ggml_tensor* tensor(EntryPart part) const { return tensors_.at(static_cast<size_t>(part)); }
  std::span<ggml_tensor* const> tensors() const { return std::span(tensors_).first(tensors_[1] != nullptr ? 2 : 1); }

 private:
  RowPlan plan_;
  size_t bytes_ = 0;
  PagePool::Lease lease_;
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr buffer_;
  std::array<ggml_tensor*, 2> tensors_{};
};

/// The memory that a layer and its forks share. Each fork adds its entries in columns that no other holds.
struct Block {
  std::shared_ptr<Gpu> gpu;
  std::shared_ptr<PagePool> pool;
  PageLayout layout;
  bool is_whole;
  RowStore store;
  std::vector<uint32_t> holders = {};  // Per column.
  size_t held = 0;
  size_t search_from = 0;  // No column before this one is free.
};

/// Copies all of a store's rows to one whose plan has more columns. The Gpu's mutex is held.
void CopyToLarger(Gpu& gpu, const RowStore& from, const RowStore& to);

/// The rows of a transfer go through f32, so long ones are made in steps of this many.
inline constexpr size_t kTransferRows = 16384;

/// Copies rows of keys and values within the device. The Gpu's mutex is held.
void Transfer(Gpu& gpu, const RowStore& from, std::span<const int32_t> from_rows, const RowStore& to,
              std::span<const int32_t> to_rows);

}  // namespace kvsift
