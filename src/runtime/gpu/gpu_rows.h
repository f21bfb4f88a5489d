#pragma once
#include <memory>
#include <vector>

#include "runtime/gpu/block.h"
#include "runtime/gpu/columns.h"
#include "runtime/gpu/row_format.h"

namespace kvsift {

/// One sequence's share of a Block: all the stems, and some of the columns.
class GpuRows {
 public:
  /// For heads of these sizes, with arbitrary entries and `room` for more. Whatever allocates may throw MemoryError.
  GpuRows(std::shared_ptr<Gpu> gpu, const PageLayout& layout, std::span<const size_t> sizes,
          std::shared_ptr<PagePool> pool, bool is_whole, size_t room = 0);
  /// Shares the block.
  GpuRows(const GpuRows& other);
  GpuRows& operator=(GpuRows other) noexcept;
  ~GpuRows() { Release({0, columns_.size()}); }

  static constexpr uint32_t kBlank = UINT32_MAX;

  /// A block of its own, with the listed slots of each head, and zeros for kBlank.
  GpuRows Select(std::span<const Slots> kept) const;
  bool is_shared() const { return block_.use_count() > 1; }
  size_t bytes() const;
  /// Adds to every head.
  void Extend(size_t entries);
  LayerStore::Growth GrowthFor(size_t entries) const;
  /// Takes the first columns in place of its own, if it is alone in a block that is just right for those and `room`.
  bool Reuse(size_t entries, size_t room);
  void DropOldest(size_t entries);
  /// As in LayerStore. The rows stay where they are.
  void MovePathFirst(DraftTree tree, const DraftTree::Path& path);
  /// Gives up the newest columns, until the first head has this size.
  void Truncate(size_t size);
  /// These two keep every bit. The slots that are imported lie in order.
  void Export(size_t head, SlotRange slots, const PagedHead& to) const;
  void Import(size_t head, size_t slot, const PagedHead& from) const;
  void Write(size_t head, const Rewrite& rewrite) const;
  void Rotate(const Rope& rope, std::span<const std::vector<int32_t>> moves) const;

  // For these, the Gpu's mutex is held.
  const Block& block() const { return *block_; }
  const Columns& columns() const { return columns_; }
  int32_t Row(size_t head, size_t slot) const;
  std::vector<int32_t> RowsOf(size_t head, std::span<const uint32_t> slots) const;
  bool IsSpread(EntryPart part) const { return kvsift::IsSpread(block_->layout, part); }

 private:
  /// Gives the block room for `columns`, for all who share it.
  void Grow(size_t columns);
  /// Tells the block that it no longer holds some of its columns.
  void Release(SlotRange indices) const;

  std::shared_ptr<Block> block_;
  Columns columns_;
  size_t first_stem_;
};

}  // namespace kvsift
