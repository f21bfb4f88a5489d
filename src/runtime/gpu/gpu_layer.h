#pragma once
#include <memory>
#include <vector>

#include "runtime/gpu/block.h"

namespace kvsift {

/// One sequence's share of a Block: all the stems, and some of the columns.
class GpuLayer final : public DeviceLayer {
 public:
  GpuLayer(std::shared_ptr<Gpu> gpu, const PageLayout& layout, std::span<const size_t> sizes,
           std::shared_ptr<PagePool> pool);
  GpuLayer(const GpuLayer& other);
  GpuLayer& operator=(const GpuLayer&) = delete;
  ~GpuLayer() override { Release(0, columns_.size()); }

  std::unique_ptr<DeviceLayer> Fork() const override { return std::make_unique<GpuLayer>(*this); }
  std::unique_ptr<DeviceLayer> Select(std::span<const Slots> kept) const override;
  bool is_shared() const override { return block_.use_count() > 1; }
  size_t bytes() const override;
  void Extend(size_t entries) override;
  void DropNewest(size_t entries) override { Release(columns_.size() - entries, columns_.size()); }
  void DropOldest(size_t entries) override { Release(0, entries); }
  Matrix Read(EntryPart part, size_t head, std::span<const uint32_t> slots) const override;
  std::vector<float> Norms(EntryPart part, size_t head, std::span<const uint32_t> slots) const override;
  std::vector<float> ProjectKeys(size_t head, std::span<const uint32_t> slots,
                                 std::span<const float> direction) const override;
  void Weigh(size_t head, std::span<const uint32_t> slots, const AttendJob& job, std::span<const float> factors,
             Tally tally, std::span<float> mass) const override;
  void Write(EntryPart part, size_t head, std::span<const uint32_t> slots, const Matrix& rows) override;
  void Rotate(const Rope& rope, std::span<const std::vector<int32_t>> moves) override;

  // For these, the Gpu's mutex is held.
  const Block& block() const { return *block_; }
  /// Oldest first.
  const std::vector<uint32_t>& columns() const { return columns_; }
  int32_t Row(size_t head, size_t slot) const;
  /// Whether the rows are stored after GpuGraph::Spread. A latent key is not, since its first channels are its value.
  bool IsSpread(EntryPart part) const;

 private:
  std::vector<int32_t> RowsOf(size_t head, std::span<const uint32_t> slots) const;
  /// In f32, as they are stored.
  ggml_tensor* Gather(GpuGraph& graph, EntryPart part, size_t head, std::span<const uint32_t> slots) const;
  /// Each row's product with `factors`, or with itself if there are none.
  std::vector<float> RowSums(EntryPart part, size_t head, std::span<const uint32_t> slots,
                             std::span<const float> factors) const;
  /// Gives the block room for `columns`, for all who share it.
  void Grow(size_t columns);
  void Release(size_t begin, size_t end);

  std::shared_ptr<Block> block_;
  std::vector<uint32_t> columns_;
};

}  // namespace kvsift
