#include "runtime/gpu/resident_attention.h"

#include <algorithm>

#include "runtime/gpu/gpu_layer.h"

namespace kvsift {
namespace {

const GpuRows& RowsOf(const Reader& reader) { return static_cast<const GpuLayer&>(*reader.store).rows(); }

/// Visits the runs of items whose stores `store_of` gives on the GPU, and in one block. `is_alone` parts an item off.
void ForEachRun(const AttentionSite& site, const std::function<const LayerStore*(size_t item)>& store_of,
                const std::function<bool(size_t item)>& is_alone,
                const std::function<void(Readers, size_t item)>& visit) {
  std::vector<Reader> readers;
  const auto end_run = [&](size_t end) {
    if (!readers.empty()) visit(readers, end - readers.size());
    readers.clear();
  };
  const std::vector<BatchItem>& items = site.group.items;
  for (size_t index = 0, first_token = 0; index < items.size(); first_token += items[index++].tokens) {
    Reader reader{&items[index], first_token, nullptr, store_of(index)};
    if (reader.store == nullptr || reader.store->is_on_host()) {
      end_run(index);
      continue;
    }
    reader.columns = &RowsOf(reader).columns();
    if (is_alone(index) || (!readers.empty() && &RowsOf(readers[0]).block() != &RowsOf(reader).block())) end_run(index);
    readers.push_back(reader);
    if (is_alone(index)) end_run(index + 1);
  }
  end_run(items.size());
}

/// Visits each band, or each head if they are to be apart.
void ForEachCall(GpuGraph& graph, Readers readers, bool are_apart,
                 const std::function<void(const HeadsOnGpu&)>& visit) {
  const Block& block = RowsOf(readers[0]).block();
  const RowPlan& plan = block.store.plan();
  size_t end = 0;
  for (const Reader& reader : readers) {
    end = std::max(end, reader.columns->in_place());
    for (const size_t column : reader.columns->rest()) end = std::max(end, column + 1);
  }
  for (const RowPlan::Band& band : plan.bands()) {
    const size_t stride = band.stem + plan.columns();
    const auto all_stems = std::span(plan.stems()).subspan(band.first_head, band.heads);
    const bool are_even = std::ranges::count(all_stems, all_stems[0]) == std::ssize(all_stems);
    // With a mask for each head, ggml takes one list of sinks for them all.
    const size_t heads = are_apart || (!are_even && !readers[0].store->shape().sinks.empty()) ? 1 : band.heads;
    for (size_t first = 0; first < band.heads; first += heads) {
      const auto stems = all_stems.subspan(first, are_even ? 1 : heads);
      const auto rows_of = [&](EntryPart part) -> const ggml_tensor* {
        const ggml_tensor* all = block.store.tensor(part);
        if (all == nullptr) return nullptr;
        const size_t bytes = stride * all->nb[1];
        return graph.Part(*all, {static_cast<size_t>(all->ne[0]), stride, 1, 1}, {all->nb[1], bytes, bytes},
                          band.first_row * all->nb[1] + first * bytes);
      };
      visit({band.first_head + first,
             heads,
             {band.stem, {stems.begin(), stems.end()}, RoundUp(end, plan.granule())},
             block.layout,
             rows_of(EntryPart::kKey),
             rows_of(EntryPart::kValue),
             stride});
    }
  }
}

void ReportMass(const AttentionSite& site, size_t item, const Reader& reader, size_t first_head, const RowShape& shape,
                std::span<const float> by_row) {
  const GpuRows& rows = RowsOf(reader);
  for (size_t head = first_head; !by_row.empty(); ++head, by_row = by_row.subspan(shape.rows())) {
    const auto start = static_cast<size_t>(rows.block().store.plan().ColumnRow(head, 0)) - shape.stem_rows;
    std::vector<float> mass(reader.store->size(head));
    for (size_t slot = 0; slot < mass.size(); ++slot) mass[slot] = by_row[rows.Row(head, slot) - start];
    site.group.paged.AddMass(item, reader.item->cache->shape().Id(site.layer, head), mass);
  }
}

}  // namespace

void AppendResident(GpuWork& work, const AttentionSite& site, EntryPart part, const ggml_tensor& added) {
  for (const size_t which : {0, 1}) {
    ForEachRun(
        site, [&](size_t item) { return site.group.items[item].cache->StoresOf(site.layer).at(which); },
        [](size_t /*item*/) { return false; },
        [&](Readers readers, size_t /*item*/) {
          ForEachCall(work.graph, readers, false,
                      [&](const HeadsOnGpu& heads) { AppendOnGpu(work, part, added, readers, heads); });
        });
  }
}

void AttendResident(GpuWork& work, const AttentionSite& site, const ggml_tensor& node) {
  const PagedAttention& paged = site.group.paged;
  const LayerShape& shape = site.graph.shape;
  for (const bool is_tail : {false, true}) {
    const auto has_mass = [&](size_t item) { return !is_tail && paged.RecordsMass(item, site.layer); };
    const auto has_output = [&](size_t item) { return paged.HasOutput(item, site.layer) != is_tail; };
    const auto attend = [&](Readers readers, size_t item) {
      ForEachCall(work.graph, readers, GpuAttention::NeedsOwnCall(shape), [&](const HeadsOnGpu& heads) {
        ggml_tensor* mass = GpuAttention(work, node, readers, heads).Attend(has_output(item), has_mass(item));
        if (mass == nullptr) return;
        work.graph.Download(
            mass, [&site, item, reader = readers[0], first = heads.first_head, rows = heads.shape](
                      std::span<const float> by_row) { ReportMass(site, item, reader, first, rows, by_row); });
      });
    };
    ForEachRun(
        site,
        [&](size_t item) {
          const LayerStore* store = site.group.items[item].cache->StoresOf(site.layer).at(is_tail ? 1 : 0);
          return has_output(item) || has_mass(item) ? store : nullptr;
        },
        [&](size_t item) { return has_mass(item) || GpuAttention::NeedsOwnCall(shape); }, attend);
  }
}

void WipeNewest(LayerStore& layer, size_t tokens) {
  for (size_t head = 0; head < layer.shape().kv_heads; ++head) {
    const Slots slots = SlotsIn({layer.size(head) - tokens, layer.size(head)});
    layer.Write(head, {EntryPart::kKey, slots, {tokens, layer.shape().key_size}});
    layer.Write(head, {EntryPart::kValue, slots, {tokens, layer.shape().value_size}});
  }
}

}  // namespace kvsift
