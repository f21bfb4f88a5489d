#include "cache/token_cache.h"

#include <utility>

#include "cache/device/device.h"
#include "cache/paged_head_file.h"
#include "cache/window/sliding_store.h"

namespace kvsift {
namespace {

std::vector<HeadId> IdsOf(const CacheShape& shape) {
  std::vector<HeadId> ids;
  for (size_t layer = 0; layer < shape.layers.size(); ++layer) {
    for (size_t head = 0; head < shape.layers[layer].kv_heads; ++head) ids.push_back({layer, head, ids.size()});
  }
  return ids;
}

}  // namespace

TokenCache::TokenCache(CacheShape shape, std::shared_ptr<PagePool> pool)
    : shape_(std::move(shape)), pool_(std::move(pool)), ids_(IdsOf(shape_)), signals_(shape_, ids_.size(), pool_) {
  for (const HeadId id : ids_) {
    if (id.head == 0) first_head_.push_back(id.index);
  }
  for (size_t index = 0; index < shape_.stored_layers(); ++index) {
    Device* device = shape_.layer(index).device;
    layers_.emplace_back(device != nullptr ? device->MakeLayer(shape_.Form(index), pool_)
                                           : MakeStore<LayerStore>(shape_.Form(index), pool_));
  }
}

std::span<const HeadId> TokenCache::head_ids(LayerRange layers) const {
  const size_t end = layers.end < first_head_.size() ? first_head_[layers.end] : ids_.size();
  return std::span(ids_).first(end).subspan(first_head_[layers.begin]);
}

size_t TokenCache::entries(LayerRange layers) const {
  size_t count = 0;
  for (const HeadId id : head_ids(layers)) count += layers_[id.layer]->size(id.head);
  return count;
}

size_t TokenCache::longest_head() const {
  size_t longest = 0;
  for (const HeadId id : ids_) longest = std::max(longest, layers_[id.layer]->size(id.head));
  return longest;
}

size_t TokenCache::bytes() const {
  size_t total = signals_.bytes() + (recurrent_ ? shape_.bounded.recurrent_bytes : 0);
  for (const LayerPtr& store : layers_) total += store->bytes();
  return total;
}

size_t TokenCache::host_bytes() const {
  size_t total = signals_.bytes() + (recurrent_ ? recurrent_->host_bytes() : 0);
  for (const LayerPtr& store : layers_) total += store->host_bytes();
  return total;
}

void TokenCache::RequireNotTorn() const {
  if (is_torn_) throw Error("the GPU failed while this session's keys were being moved, so its cache is lost.");
}

void TokenCache::SkipPositions(size_t count) {
  next_position_ += static_cast<int32_t>(count);
  context_used_ += count;
}

void TokenCache::Append(std::span<const Token> tokens, Recording recording) {
  RequireNotTorn();
  // Room first, so that nothing can fail once the cache has grown.
  if (const size_t needed = tokens_.size() + tokens.size(); needed > tokens_.capacity()) tokens_.reserve(2 * needed);
  try {
    signals_.Reserve(tokens.size(), recording);
    const BoundedShape& bounded = shape_.bounded;
    if (bounded.recurrent_bytes > 0 && recurrent_.use_count() != 1) next_recurrent_ = bounded.make_recurrent(pool_);
    for (const LayerPtr& store : layers_) store->Reserve(tokens.size());
  } catch (...) {
    Retract(0);
    throw;
  }
  for (const Token token : tokens) {
    for (const LayerPtr& store : layers_) store->Append({static_cast<uint32_t>(tokens_.size()), next_position_});
    tokens_.push_back(token);
    next_position_ += images_.Positions(token);
  }
  context_used_ += tokens.size();
  signals_.Append(tokens.size(), recording);
}

RecurrentState* TokenCache::Commit(size_t tentative) {
  for (const LayerPtr& store : layers_) store->Commit(tentative);
  images_.NoteRead(tokens_);
  if (next_recurrent_) recurrent_ = std::exchange(next_recurrent_, nullptr);
  return recurrent_.get();
}

void TokenCache::DropTokens(size_t count) {
  context_used_ -= count;
  tokens_.resize(tokens_.size() - count);
  uncut_from_ = std::min(uncut_from_, tokens_.size());
  next_recurrent_ = nullptr;
  for (size_t index = first_head_.size(); index < layers_.size(); ++index) layers_[index]->DropNewest(count);
  for (size_t& entries : signals_.prompt_entries) entries = std::min(entries, tokens_.size());
  images_.TakeBack(tokens_.size());
  if (spill_) spill_->Truncate(tokens_.size());
}

void TokenCache::Retract(size_t tokens) {
  if (tokens > 0) next_position_ = PositionOfNewest(tokens);
  for (size_t index = 0; index < first_head_.size(); ++index) layers_[index]->DropNewest(tokens);
  signals_.DropNewest(tokens);
  DropTokens(tokens);
}

void TokenCache::Truncate(size_t tokens) {
  Widen();
  std::vector<HeadEdit> edits(ids_.size());
  for (const HeadId id : ids_) {
    const PagedHead head = Pages(id);
    std::erase_if(edits[id.index].kept.emplace(SlotsIn({0, head.size})),
                  [&](size_t slot) { return head.tag(slot).source >= tokens; });
  }
  const size_t uncut_from = uncut_from_;
  Apply(edits, InTurn);
  uncut_from_ = uncut_from;
  signals_.ForgetRings();
  for (auto& [key, table] : signals_.tables) table.end = std::min(table.end, tokens);
  for (const Token token : std::span(tokens_).subspan(tokens)) next_position_ -= images_.Positions(token);
  DropTokens(tokens_.size() - tokens);
}

size_t TokenCache::BoundedLimit() const {
  size_t limit = shape_.bounded.recurrent_bytes > 0 ? tokens_.size() : 0;
  for (const LayerPtr& store : layers_) limit = std::max(limit, store->RetractLimit(tokens_.size()));
  return std::min(limit, tokens_.size());
}

size_t TokenCache::RetractLimit() const {
  size_t limit = std::max(BoundedLimit(), uncut_from_);
  for (const auto& [key, table] : signals_.tables) limit = std::max(limit, table.end);
  return std::min(limit, tokens_.size());
}

TokenCache::Bounded TokenCache::ForkBounded() const {
  return {{layers_.begin() + std::ssize(first_head_), layers_.end()}, recurrent_};
}

void TokenCache::Restore(Bounded bounded) {
  std::ranges::move(bounded.layers, layers_.begin() + std::ssize(first_head_));
  recurrent_ = std::move(bounded.recurrent);
}

void TokenCache::Apply(std::span<const HeadEdit> edits, const ParallelFor& parallel) {
  uncut_from_ = tokens_.size();
  std::vector<HeadId> edited;
  for (size_t index = 0; index < first_head_.size(); ++index, edited.clear()) {
    std::ranges::copy_if(head_ids({index, index + 1}), std::back_inserter(edited),
                         [&](HeadId id) { return edits[id.index].kept.has_value(); });
    if (edited.empty()) continue;
    for (const HeadId id : edited) signals_.PrepareEdit(id, edits[id.index]);
    layers_[index]->Edit(LayerOf(edits, *this, index), parallel);
    for (const HeadId id : edited) signals_.Edit(id, edits[id.index]);
  }
}

void TokenCache::Renumber(int32_t end, size_t lasting, const ParallelFor& parallel) {
  uncut_from_ = tokens_.size();
  for (size_t index = 0; index < layers_.size(); ++index)
    layers_[index]->PrepareRenumber(end, index < first_head_.size() ? lasting : 0);
  is_torn_ = true;
  parallel(layers_.size(), [&](size_t index) { layers_[index]->Renumber(end); });
  is_torn_ = false;
  next_position_ = end;
  context_used_ = longest_head();
}

void TokenCache::Narrow(std::span<const std::vector<uint16_t>> channels, const ParallelFor& parallel) {
  uncut_from_ = tokens_.size();
  parallel(ids_.size(), [&](size_t i) { layers_[ids_[i].layer]->Narrow(ids_[i].head, channels[i]); });
}

void TokenCache::Widen() {
  for (const HeadId id : ids_) layers_[id.layer]->Widen(id.head);
}

void TokenCache::SpillUpTo(size_t tokens, const SpillSettings& settings, const ParallelFor& parallel) {
  if (spill_ && tokens <= spill_->size()) return;
  Spill longer = spill_ ? *spill_ : Spill(settings, shape_.HeadPageBytes());
  const auto newest = [&](size_t head) { return layers_[ids_[head].layer]->Newest(ids_[head].head, unspilled()); };
  longer.Append(tokens - longer.size(), newest, pool_, parallel);
  spill_ = std::move(longer);
}

void TokenCache::Unspill() {
  if (!spill_) return;
  const Spill& spill = *spill_;
  std::vector<LayerPtr> layers = layers_;
  for (size_t index = 0; index < first_head_.size(); ++index) {
    LayerStore& store = *layers[index];
    const size_t heads = store.shape().kv_heads;
    const size_t pages = DivideUp(spill.size(), kPageEntries);
    store.Prepend(std::vector(heads, pages));
    for (const HeadId id : head_ids({index, index + 1})) {
      size_t token = 0;
      spill.ForEachPage(id.index, [&](std::byte* page) {
        const PagedHead entries{shape_.layout(index), &page, kPageEntries};
        const size_t count = std::min(kPageEntries, spill.size() - token);
        for (size_t slot = 0; slot < count; ++slot) {
          const EntryTag tag = entries.tag(slot);
          RequireSound(tag.source == token + slot && IsPosition(tag.position), "an entry's tag");
        }
        store.CopyPageIn(id.head, token, entries, count);
        token += count;
      });
    }
    Slots filled = SlotsIn({0, store.size(0)});
    std::erase_if(filled, [&](size_t slot) { return slot >= spill.size() && slot < pages * kPageEntries; });
    store.Edit(std::vector(heads, HeadEdit{filled}), InTurn);
  }
  layers_ = std::move(layers);
  spill_.reset();
  uncut_from_ = 0;
}

void TokenCache::Save(SectionWriter& out, bool with_heads) const {
  RequireNotTorn();
  images_.Save(out, tokens_);
  out.Number("first_position", static_cast<uint32_t>(first_position()));
  out.Number("next_position", next_position_);
  out.Number("uncut_from", with_heads ? uncut_from_ : tokens_.size());
  signals_.Save(out, ids_, tokens_.size());
  if (recurrent_ && !tokens_.empty()) recurrent_->Save(out);
  for (size_t index = with_heads ? 0 : first_head_.size(); index < layers_.size(); ++index)
    layers_[index]->Save(out, index);
}

void TokenCache::Load(const SectionReader& in, SavedText text, const std::function<Spill()>& open_spill) {
  tokens_ = std::move(text.tokens);
  images_ = std::move(text.images);
  const size_t tokens = tokens_.size();
  for (size_t index = 0; index < layers_.size(); ++index) layers_[index]->Load(in, index, tokens);
  const int64_t first = static_cast<int32_t>(in.Number("first_position", std::numeric_limits<uint32_t>::max()));
  next_position_ = static_cast<int32_t>(in.Number("next_position", kMaxTokens));
  RequireSound(-first <= std::ssize(tokens_) && std::cmp_greater_equal(next_position_ - first, longest_head()),
               "the first position");
  context_used_ = next_position_ - first;
  uncut_from_ = in.Number("uncut_from", tokens);
  std::vector<size_t> sizes;
  for (const size_t uncut = tokens - uncut_from_; const HeadId id : ids_) {
    const PagedHead head = Pages(id);
    RequireSound(uncut <= head.size - head.narrow_pages * kPageEntries &&
                     (uncut == 0 || head.tag(head.size - uncut).source == uncut_from_),
                 "the last cut");
    sizes.push_back(head.size);
  }
  signals_.Load(in, ids_, sizes, tokens);
  if (open_spill) spill_ = open_spill();
  if (shape_.bounded.recurrent_bytes == 0 || tokens == 0) return;
  recurrent_ = shape_.bounded.make_recurrent(pool_);
  recurrent_->Load(in);
}

}  // namespace kvsift
