#include "cache/evicting/evicting_cache.h"

#include <algorithm>

namespace kvsift {

EvictingCache::EvictingCache(std::shared_ptr<const IndexedShape> shape, const std::shared_ptr<PagePool>& pool)
    : shape_(std::move(shape)),
      layers_(MakeLayers(*shape_, {0, shape_->layers.size()}, pool)),
      signals_(*shape_, shape_->ids.size(), pool),
      is_open_(shape_->has_heads) {}

size_t EvictingCache::entries(LayerRange layers) const {
  size_t count = 0;
  for (const HeadId id : head_ids(layers)) count += layers_[id.layer]->size(id.head);
  return count;
}

size_t EvictingCache::longest_head() const {
  size_t longest = 0;
  for (const HeadId id : head_ids()) longest = std::max(longest, layers_[id.layer]->size(id.head));
  return longest;
}

size_t EvictingCache::bytes(bool only_host) const { return signals_.bytes() + BytesOf(layers_, only_host); }

void EvictingCache::Close(const std::shared_ptr<PagePool>& pool) {
  if (is_open_) layers_ = MakeLayers(*shape_, {0, layers_.size()}, pool);
  is_open_ = false;
  remainders = nullptr;
}

void EvictingCache::Reserve(size_t tokens, Recording recording) {
  signals_.Reserve(tokens, recording);
  for (size_t index = 0; is_open_ && index < layers_.size(); ++index) layers_[index]->Reserve(tokens);
}

void EvictingCache::Append(EntryTag tag) {
  for (size_t index = 0; is_open_ && index < layers_.size(); ++index) layers_[index]->Append(tag);
  ++tokens_seen_;
}

void EvictingCache::GoBackTo(size_t tokens) {
  tokens_seen_ = tokens;
  uncut_from_ = std::min(uncut_from_, tokens);
  for (size_t& entries : signals_.prompt_entries) entries = std::min(entries, tokens);
}

void EvictingCache::DropNewest(size_t tokens) {
  for (size_t index = 0; is_open_ && index < layers_.size(); ++index) layers_[index]->DropNewest(tokens);
  signals_.DropNewest(tokens);
  GoBackTo(tokens_seen_ - tokens);
}

void EvictingCache::Truncate(size_t tokens) {
  Widen();
  std::vector<HeadEdit> edits(head_ids().size());
  for (const HeadId id : head_ids()) {
    const PagedHead head = Pages(id);
    if (head.size > 0)
      std::erase_if(edits[id.index].kept.emplace(SlotsIn({0, head.size})),
                    [&](size_t slot) { return head.tag(slot).source >= tokens; });
  }
  const size_t uncut_from = uncut_from_;
  Apply(edits, InTurn);
  uncut_from_ = uncut_from;
  signals_.ForgetRings();
  for (auto& [key, table] : signals_.tables) table.end = std::min(table.end, tokens);
  GoBackTo(tokens);
}

void EvictingCache::Apply(std::span<const HeadEdit> edits, const ParallelFor& parallel) {
  NoteCut();
  std::vector<HeadId> edited;
  for (size_t index = 0; index < layers_.size(); ++index, edited.clear()) {
    std::ranges::copy_if(head_ids({index, index + 1}), std::back_inserter(edited),
                         [&](HeadId id) { return edits[id.index].kept.has_value(); });
    if (edited.empty()) continue;
    for (const HeadId id : edited) signals_.PrepareEdit(id, edits[id.index]);
    layers_[index]->Edit(LayerOf(edits, *this, index), parallel);
    for (const HeadId id : edited) signals_.Edit(id, edits[id.index]);
  }
}

void EvictingCache::Narrow(std::span<const std::vector<uint16_t>> channels, const ParallelFor& parallel) {
  NoteCut();
  parallel(channels.size(), [&](size_t i) { layer(head_ids()[i].layer).Narrow(head_ids()[i].head, channels[i]); });
}

void EvictingCache::Widen() {
  for (const HeadId id : head_ids()) layers_[id.layer]->Widen(id.head);
}

void EvictingCache::Save(SectionWriter& out, bool with_entries) const {
  out.Number("uncut_from", with_entries ? uncut_from_ : tokens_seen_);
  signals_.Save(out, head_ids(), tokens_seen_);
  for (size_t index = 0; with_entries && index < layers_.size(); ++index) layers_[index]->Save(out, index);
}

void EvictingCache::Load(const SectionReader& in, size_t tokens) {
  tokens_seen_ = tokens;
  if (!is_open_) return;
  for (size_t index = 0; index < layers_.size(); ++index) layers_[index]->Load(in, index, tokens);
  uncut_from_ = in.Number("uncut_from", tokens);
  std::vector<size_t> sizes;
  for (const size_t uncut = tokens - uncut_from_; const HeadId id : head_ids()) {
    const PagedHead head = Pages(id);
    RequireSound(uncut <= head.size - head.narrow_pages * kPageEntries &&
                     (uncut == 0 || head.tag(head.size - uncut).source == uncut_from_),
                 "the last cut");
    sizes.push_back(head.size);
  }
  signals_.Load(in, head_ids(), sizes, tokens);
}

}  // namespace kvsift
