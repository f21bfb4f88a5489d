#include "runtime/gpu/staged_group.h"

#include <algorithm>

#include "cache/device/device.h"
#include "runtime/gpu/gpu_attention.h"

namespace kvsift {
namespace {

size_t CommonTokens(const FullCache& a, const FullCache& b) {
  size_t common = 0;
  for (size_t index = 0; index < std::min(a.extents().size(), b.extents().size()); ++index) {
    const Extent& own = a.extents()[index];
    if (own.segment != b.extents()[index].segment || own.entries != b.extents()[index].entries) break;
    if (own.end() > std::min(a.tail_start(), b.tail_start())) break;
    common = own.end();
  }
  return common;
}

size_t ChosenOf(const BatchItem& item, size_t layer) {
  return item.working_set != nullptr ? item.cache->layer(layer).size(0) - item.tokens : 0;
}

void AddMember(StagedGroup& group, const BatchItem& item, size_t index, size_t common, size_t layer) {
  const FullCache& full = item.cache->full();
  StagedGroup::Member member{index, common, group.rows, Columns(common), ChosenOf(item, layer)};
  if (group.members.empty()) member.columns = Columns(full.size());
  while (member.columns.size() < full.size()) member.columns.Add(member.first_row + member.columns.size() - common);
  for (const Extent& extent : full.extents()) {
    const size_t first = extent.segment->first();
    const size_t end = std::min(extent.end(), full.tail_start());
    if (first >= common && end > first)
      group.pieces.push_back({extent.segment, end - first, member.first_row + first - common});
  }
  group.rows += full.size() - common;
  group.longest = std::max(group.longest, full.size());
  group.members.push_back(std::move(member));
}

bool HasRoom(const StagedGroup& group, const BatchItem& item, size_t common, size_t layer) {
  const size_t size = item.cache->full().size();
  size_t chosen = RoundUp(ChosenOf(item, layer), kChoiceGranule);
  for (const StagedGroup::Member& member : group.members) chosen += RoundUp(member.chosen, kChoiceGranule);
  return std::max(group.rows + size - common, chosen) <= Device::StagedRows(std::max(group.longest, size));
}

}  // namespace

std::vector<StagedGroup> GroupStaged(std::span<const BatchItem> items, size_t layer) {
  std::vector<StagedGroup> groups;
  for (size_t index = 0; index < items.size(); ++index) {
    const BatchItem& item = items[index];
    if (!item.attends_to_full || !item.cache->full().is_on_host()) continue;
    size_t common = 0;
    if (!groups.empty() && groups.back().members.back().item + 1 == index &&
        !GpuAttention::NeedsOwnCall(item.cache->shape().layers[layer]))
      common = CommonTokens(items[groups.back().members[0].item].cache->full(), item.cache->full());
    if (common == 0 || !HasRoom(groups.back(), item, common, layer)) {
      groups.emplace_back();
      common = 0;
    }
    AddMember(groups.back(), item, index, common, layer);
  }
  for (StagedGroup& group : groups) group.rows = RoundUp(group.rows, Device::kLongGranule);
  return groups;
}

}  // namespace kvsift
