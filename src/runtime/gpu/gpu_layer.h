#pragma once
#include "runtime/gpu/gpu_rows.h"

namespace kvsift {

/// A layer whose keys and values are on a GPU. Scorers learn of them, and cuts move them, without their leaving it.
class GpuLayer : public LayerStore {
 public:
  GpuLayer(LayerForm form, const std::shared_ptr<PagePool>& pool, std::shared_ptr<Gpu> gpu)
      : LayerStore(std::move(form), pool, Device::kTagsOnly),
        rows_(std::move(gpu), form_.layout, std::vector<size_t>(shape().kv_heads), pool, form_.is_whole) {}

  const GpuRows& rows() const { return rows_; }

  std::unique_ptr<LayerStore> Fork() const override { return std::make_unique<GpuLayer>(*this); }
  size_t bytes() const override { return host_bytes() + rows_.bytes(); }
  size_t unshared_device_bytes() const override { return rows_.is_shared() ? 0 : rows_.bytes(); }
  Growth GrowthFor(size_t entries) const override { return rows_.GrowthFor(entries); }
  void Reserve(size_t entries) override;
  void MovePathFirst(DraftTree tree, const DraftTree::Path& path) override;
  void Blank(size_t entries, size_t room) override;
  void DropNewest(size_t entries) override;
  Matrix Read(EntryPart part, const EntrySet& entries, SlotRange slots) const override;
  void Norms(EntryPart part, const EntrySet& entries, std::span<float> norms) const override;
  void ProjectKeys(const EntrySet& entries, std::span<const float> direction, std::span<float> products) const override;
  void Weigh(const EntrySet& entries, const AttendJob& job, std::span<const float> factors, Tally tally,
             std::span<float> mass) const override;
  void Write(size_t head, const Rewrite& rewrite) override { rows_.Write(head, rewrite); }
  void Prepend(std::span<const size_t> pages) override;
  void PrepareRenumber(int32_t end, size_t lasting) override;

 protected:
  void Keep(std::span<const HeadEdit> edits, const Rewrites& rewrites, const ParallelFor& parallel) override;
  void Rotate(std::span<const std::vector<int32_t>> moves) override { rows_.Rotate(form_.rope, moves); }
  void DropOldest(size_t pages) override;
  void Export(size_t head, SlotRange slots, const PagedHead& to) const override { rows_.Export(head, slots, to); }
  void Import(size_t head, size_t slot, const PagedHead& from) override { rows_.Import(head, slot, from); }
  void Resize(std::span<const size_t> sizes) override;

 private:
  Gpu& gpu() const { return *rows_.block().gpu; }
  /// Rows of their own for the entries that these edits keep.
  GpuRows Select(std::span<const HeadEdit> edits) const;
  /// In f32, as they are stored.
  ggml_tensor* Gather(GpuGraph& graph, EntryPart part, const EntrySet& entries, SlotRange slots) const;
  /// Each row's product with `factors`, or with itself if there are none.
  void SumRows(EntryPart part, const EntrySet& entries, std::span<const float> factors, std::span<float> sums) const;

  GpuRows rows_;
};

}  // namespace kvsift
