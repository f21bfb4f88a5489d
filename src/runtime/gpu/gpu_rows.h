#pragma once
#include <memory>
#include <vector>

#include "runtime/gpu/block.h"

namespace kvsift {

/// One sequence's share of a Block: all the stems, and some of the columns.
class GpuRows {
 public:
  /// For heads of these sizes, with arbitrary entries. Whatever allocates may throw MemoryError.
  GpuRows(std::shared_ptr<Gpu> gpu, const PageLayout& layout, std::span<const size_t> sizes,
          std::shared_ptr<PagePool> pool);
  /// Shares the block.
  GpuRows(const GpuRows& other);
  GpuRows& operator=(GpuRows other) noexcept;
  ~GpuRows() { Release(0, columns_.size()); }

  static constexpr uint32_t kBlank = UINT32_MAX;

  /// A block of its own, with the listed slots of each head, and zeros for kBlank.
  GpuRows Select(std::span<const Slots> kept) const;
  bool is_shared() const { return block_.use_count() > 1; }
  size_t bytes() const;
  /// Adds to every head.
  void Extend(size_t entries);
  /// Gives up the columns [begin, end) of its own.
  void Release(size_t begin, size_t end);
  /// Gives up the newest columns, until the first head has this size.
  void Truncate(size_t size) { Release(size - first_stem_, columns_.size()); }
  void Write(size_t head, const Rewrite& rewrite) const;
  void Rotate(const Rope& rope, std::span<const std::vector<int32_t>> moves) const;

  // For these, the Gpu's mutex is held.
  const Block& block() const { return *block_; }
  /// Oldest first.
  const std::vector<uint32_t>& columns() const { return columns_; }
  int32_t Row(size_t head, size_t slot) const;
  std::vector<int32_t> RowsOf(size_t head, std::span<const uint32_t> slots) const;
  /// Whether the rows are stored after GpuGraph::Spread. A latent key is not, since its first channels are its value.
  bool IsSpread(EntryPart part) const;

 private:
  /// Gives the block room for `columns`, for all who share it.
  void Grow(size_t columns);

  std::shared_ptr<Block> block_;
  std::vector<uint32_t> columns_;
  size_t first_stem_;
};

}  // namespace kvsift
