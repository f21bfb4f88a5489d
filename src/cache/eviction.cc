// KvCache::Apply: carries out a method's decisions.
#include <algorithm>
#include <span>

#include "cache/kv_cache.h"
#include "kernels/entries.h"
#include "kernels/gather.h"

namespace kvsift {

/// The mean of an entry and those merged into it, each weighted by the tokens that it stands for.
struct Blend {
  uint32_t slot;
  std::vector<float> row;  // The key, then the value.
  EntryNotes notes = {.tokens = 0};
};

namespace {

/// Entries before this slot stay as they are, so their pages stay shared.
size_t FirstChanged(const std::vector<uint32_t>& kept, const HeadEdit& edit) {
  size_t end = kept.size();
  if (!edit.merges.empty()) end = std::min<size_t>(end, edit.merges.front().into);
  if (!edit.values.empty()) end = std::min<size_t>(end, edit.values.front().slot);
  size_t slot = 0;
  while (slot < end && kept[slot] == slot) ++slot;
  return slot;
}

std::vector<Blend> Blends(const KvCache& cache, HeadId id, const std::vector<Merge>& merges) {
  if (merges.empty()) return {};
  std::optional<LooseHead> copy;
  if (cache.on_device(id.layer) != nullptr) copy.emplace(cache.Copy(id, SlotsFrom(0, cache.Pages(id).size)));
  const PagedHead head = copy ? copy->head() : cache.Pages(id);
  std::vector<Blend> blends;
  std::vector<float> row(head.layout.key_size + head.layout.value_size);
  const auto add = [&](size_t slot) {
    Blend& blend = blends.back();
    const EntryNotes& notes = cache.Notes(id, slot);
    ReadKey(head, slot, row.data());
    ReadValue(head, slot, &row[head.layout.key_size]);
    blend.notes.mass += notes.mass;
    blend.notes.tokens += notes.tokens;
    const float share = notes.tokens / blend.notes.tokens;
    for (size_t c = 0; c < row.size(); ++c) blend.row[c] += share * (row[c] - blend.row[c]);
  };
  for (const Merge merge : merges) {
    if (blends.empty() || blends.back().slot != merge.into) {
      blends.push_back({merge.into, std::vector<float>(row.size())});
      add(merge.into);
    }
    add(merge.from);
  }
  return blends;
}

/// Writes a head's blends and new values to the layer that its kept entries have gone to.
void WriteChanges(const HeadEdit& edit, std::span<const Blend> blends, const LayerShape& shape, size_t head,
                  DeviceLayer& layer) {
  const auto write = [&](EntryPart part, const auto& changes, auto field, size_t offset) {
    if (changes.empty() || (part == EntryPart::kValue && shape.is_latent)) return;
    Slots slots;
    Matrix rows(changes.size(), part == EntryPart::kKey ? shape.key_size : shape.value_size);
    for (const auto& change : changes) {
      std::copy_n(&(change.*field)[offset], rows.columns(), rows[slots.size()].begin());
      slots.push_back(std::ranges::lower_bound(*edit.kept, change.slot) - edit.kept->begin());
    }
    layer.Write(part, head, slots, rows);
  };
  write(EntryPart::kKey, blends, &Blend::row, 0);
  write(EntryPart::kValue, blends, &Blend::row, shape.key_size);
  write(EntryPart::kValue, edit.values, &NewValue::value, 0);
}

}  // namespace

void KvCache::Edit(HeadId id, const HeadEdit& edit, std::span<const Blend> blends) {
  if (!edit.kept) return;
  const std::vector<uint32_t>& kept = *edit.kept;
  const PagedHead head = Pages(id);
  const size_t first = FirstChanged(kept, edit);
  GatherEntries(head, kept, first, head);
  for (size_t slot = first; shape_.has_notes && slot < kept.size(); ++slot) Notes(id, slot) = Notes(id, kept[slot]);
  for (size_t slot = 0; !edit.scores.empty() && slot < kept.size(); ++slot)
    Notes(id, slot).score = edit.scores[kept[slot]];
  for (const Blend& blend : blends) {
    const size_t slot = std::ranges::lower_bound(kept, blend.slot) - kept.begin();
    WriteKey(head, slot, blend.row.data());
    WriteValue(head, slot, &blend.row[head.layout.key_size]);
    Notes(id, slot) = blend.notes;
  }
  for (const NewValue& change : edit.values) {
    WriteValue(head, std::ranges::lower_bound(kept, change.slot) - kept.begin(), change.value.data());
  }
  for (auto& [key, log] : logs_) {
    if (log.follows_entries) log.heads[id.index].Compact(kept);
  }
  heads_[id.index].size = kept.size();
}

void KvCache::EditOnDevice(size_t layer, std::span<const HeadEdit> edits, const ParallelFor& parallel) {
  if (std::ranges::none_of(edits, [](const HeadEdit& edit) { return edit.kept.has_value(); })) return;
  std::vector<Slots> kept(edits.size());
  std::vector<std::vector<Blend>> blends(edits.size());
  parallel(edits.size(), [&](size_t head) {
    kept[head] = edits[head].kept.value_or(SlotsFrom(0, Pages(Id(layer, head)).size));
    blends[head] = Blends(*this, Id(layer, head), edits[head].merges);
  });
  DeviceLayerPtr selected(devices_[layer]->Select(kept));
  for (size_t head = 0; head < edits.size(); ++head)
    WriteChanges(edits[head], blends[head], shape_.layers[layer], head, *selected);
  devices_[layer] = std::move(selected);
  for (size_t head = 0; head < edits.size(); ++head) Edit(Id(layer, head), edits[head], blends[head]);
}

void KvCache::Apply(const std::vector<HeadEdit>& edits, const ParallelFor& parallel) {
  for (size_t i = 0; i < heads_.size(); ++i) {
    const HeadEdit& edit = edits[i];
    if (!edit.kept) continue;
    const size_t end = edit.kept->size();
    const size_t first = FirstChanged(*edit.kept, edit);
    if (first < end) heads_[i].pages.PrepareWrite(first / kPageEntries, DivideUp(end, kPageEntries));
    PrepareNotes(heads_[i], edit.scores.empty() ? first : 0, end);
    for (auto& [key, log] : logs_) {
      if (log.follows_entries) log.heads[i].PrepareWrite();
    }
  }
  for (size_t layer = 0; layer < devices_.size(); ++layer) {
    if (devices_[layer])
      EditOnDevice(layer, std::span(edits).subspan(first_head_[layer], shape_.layers[layer].kv_heads), parallel);
  }
  parallel(heads_.size(), [&](size_t i) {
    if (!devices_[ids_[i].layer]) Edit(ids_[i], edits[i], Blends(*this, ids_[i], edits[i].merges));
  });
  for (Head& head : heads_) head.FreeSparePages();
}

}  // namespace kvsift
