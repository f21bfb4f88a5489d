#include "runtime/gpu/staged_head.h"

#include <algorithm>
#include <cstring>

#include "cache/drafting/working_set.h"

namespace kvsift {
namespace {

constexpr std::array kParts = {EntryPart::kKey, EntryPart::kValue};

}  // namespace

size_t StagedHead::OffsetOf(EntryPart part, size_t row) const {
  return part == EntryPart::kKey ? row * KeyRowBytes(layout)
                                 : group->rows * KeyRowBytes(layout) + row * ValueRowBytes(layout);
}

std::pair<size_t, size_t> StagedHead::ChoiceOffsets(size_t member) const {
  size_t offset = OffsetOf(EntryPart::kValue, group->rows);
  for (size_t before = 0; before < member; ++before)
    offset += RoundUp(Chosen(before), kChoiceGranule) * Device::kChoiceBytes;
  return {offset, offset + RoundUp(Chosen(member), kChoiceGranule) * sizeof(int32_t)};
}

EntryRows StagedHead::OnHost(size_t row) const {
  std::byte* base = staging->on_host(slot);
  return {base + OffsetOf(EntryPart::kKey, row), base + OffsetOf(EntryPart::kValue, row)};
}

SlotRange StagedHead::TailRows(size_t member, bool are_new) const {
  const Reader& reader = readers[member];
  const size_t end = (*reader.columns)[reader.columns->size() - 1] + 1;
  const size_t first_new = end - (is_written ? reader.item->tokens : 0);
  return are_new ? SlotRange{first_new, end} : SlotRange{end - reader.store->size(id.head), first_new};
}

void StagedHead::PackPiece(const StagedGroup::Piece& piece) const {
  size_t done = 0;
  piece.segment->ForEachPage(id, {0, DivideUp(piece.entries, kPageEntries)}, [&](std::byte* page) {
    ToGpuRows({layout, &page, kPageEntries}, 0, std::min(kPageEntries, piece.entries - done), OnHost(piece.row + done));
    done += kPageEntries;
  });
}

void StagedHead::PackMember(size_t member) const {
  const Reader& reader = readers[member];
  const SlotRange rows = TailRows(member, false);
  ToGpuRows(reader.store->Pages(id.head), 0, rows.size(), OnHost(rows.begin));
  if (Chosen(member) == 0) return;
  const WorkingSet::Choice& earlier = reader.item->working_set->Earlier(id);
  const auto [chosen, scores] = ChoiceOffsets(member);
  std::ranges::transform(earlier.tokens, reinterpret_cast<int32_t*>(staging->on_host(slot) + chosen),
                         [&](int32_t token) { return static_cast<int32_t>((*reader.columns)[token]); });
  std::ranges::copy(earlier.scores, reinterpret_cast<float*>(staging->on_host(slot) + scores));
}

void StagedHead::Upload() const {
  std::vector<SlotRange> runs;
  for (size_t index = 0; index < copies.size(); ++index) {
    const StagedGroup::Piece& piece = group->pieces[index];
    if (!copies[index].copy || copies[index].is_new) runs.push_back({piece.row, piece.row + piece.entries});
  }
  for (size_t member = 0; member < readers.size(); ++member) runs.push_back(TailRows(member, false));
  // Attention multiplies the padding too.
  const SlotRange padding = runs.emplace_back(SlotRange{TailRows(readers.size() - 1, true).end, group->rows});
  std::ranges::sort(runs, {}, &SlotRange::begin);
  for (const EntryPart part : kParts) {
    std::fill(staging->on_host(slot) + OffsetOf(part, padding.begin),
              staging->on_host(slot) + OffsetOf(part, padding.end), std::byte{0});
    for (size_t first = 0, last = 0; first < runs.size(); first = ++last) {
      while (last + 1 < runs.size() && runs[last + 1].begin == runs[last].end) ++last;
      staging->Upload(slot, {OffsetOf(part, runs[first].begin), OffsetOf(part, runs[last].end)});
    }
  }
  for (size_t member = 0; member < readers.size(); ++member) {
    const size_t bytes = Chosen(member) > 0 ? readers[member].item->working_set->Earlier(id).tokens.size() * 4 : 0;
    const auto [chosen, scores] = ChoiceOffsets(member);
    for (const size_t offset : {chosen, scores}) staging->Upload(slot, {offset, offset + bytes});
  }
}

void StagedHead::CopyPieces(bool are_new) const {
  for (size_t index = 0; index < copies.size(); ++index) {
    if (!copies[index].copy || copies[index].is_new != are_new) continue;
    const size_t row = group->pieces[index].row;
    size_t offset = copy_offset;
    for (const EntryPart part : kParts) {
      const size_t bytes = OffsetOf(part, row + kSpanTokens) - OffsetOf(part, row);
      const ggml_tensor kept = BytesIn(copies[index].copy->buffer, std::exchange(offset, offset + bytes), bytes);
      const ggml_tensor staged = BytesIn(staging->on_device(slot), OffsetOf(part, row), bytes);
      if (bytes > 0) are_new ? staging->Copy(staged, kept) : staging->Copy(kept, staged);
    }
  }
}

void StagedHead::Send(const ThreadTeam& team, ggml_backend_t backend) const {
  staging->Await(slot);
  team.For(copies.size() + readers.size(), [&](size_t index) {
    if (index >= copies.size()) return PackMember(index - copies.size());
    if (!copies[index].copy || copies[index].is_new) PackPiece(group->pieces[index]);
  });
  Upload();
  CopyPieces(false);
  staging->EndUploads(slot, backend);
}

void StagedHead::Receive(ggml_backend_t backend) const {
  for (size_t member = 0; member < readers.size(); ++member) {
    const SlotRange rows = TailRows(member, true);
    for (const EntryPart part : kParts)
      staging->Download(slot, {OffsetOf(part, rows.begin), OffsetOf(part, rows.end)}, backend);
    const auto [chosen, scores] = ChoiceOffsets(member);
    for (const size_t offset : {chosen, scores})
      staging->Download(slot, {offset, offset + Chosen(member) * 4}, backend);
  }
  staging->Release(slot, backend, [head = *this] { head.TakeResults(); });
}

void StagedHead::TakeResults() const {
  if (is_written && std::ranges::any_of(copies, &PieceCopy::is_new)) {
    CopyPieces(true);
    staging->AwaitCopies();
  }
  for (size_t member = 0; member < readers.size(); ++member) {
    const Reader& reader = readers[member];
    const PagedHead tail = reader.store->Pages(id.head);
    const SlotRange rows = TailRows(member, true);
    FromGpuRows(OnHost(rows.begin), rows.size(), tail, tail.size - rows.size());
    if (Chosen(member) == 0) continue;
    const StagedGroup::Member& own = group->members[member];
    const auto [chosen, scores] = ChoiceOffsets(member);
    const std::span tokens(reinterpret_cast<int32_t*>(staging->on_host(slot) + chosen), own.chosen);
    for (int32_t& token : tokens) {
      if (std::cmp_greater_equal(token, own.first_row)) token -= static_cast<int32_t>(own.first_row - own.common);
    }
    const TokenCache& cache = *reader.item->cache;
    reader.item->working_set->Take(cache.heads(), id, tokens,
                                   {reinterpret_cast<const float*>(staging->on_host(slot) + scores), own.chosen},
                                   tail.tag(0).position - static_cast<int32_t>(cache.full().tail_start()));
  }
}

}  // namespace kvsift
