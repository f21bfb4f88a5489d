#include "cache/token_cache.h"

#include <algorithm>
#include <utility>

#include "cache/full/full_sections.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

std::shared_ptr<const IndexedShape> HeadsShape(const std::shared_ptr<const IndexedShape>& shape) {
  return shape->quantizes_heads ? std::make_shared<IndexedShape>(shape->Quantized()) : shape;
}

template <typename Visit>
void ForEachStore(const TokenCache& cache, const Visit& visit) {
  for (size_t index = 0; index < cache.shape().stored_layers(); ++index) {
    for (LayerStore* store : cache.StoresOf(index)) {
      if (store != nullptr) visit(*store);
    }
  }
}

}  // namespace

TokenCache::TokenCache(CacheShape shape, std::shared_ptr<Ledger> ledger)
    : shape_(std::make_shared<IndexedShape>(std::move(shape))),
      ledger_(std::move(ledger)),
      full_(shape_, ledger_),
      heads_(HeadsShape(shape_), ledger_),
      bounded_{MakeLayers(*shape_, {shape_->layers.size(), shape_->stored_layers()}, ledger_)},
      has_full_(shape_->has_full) {}

LayerStore& TokenCache::layer(size_t index) const {
  return index < shape_->layers.size() ? heads_.layer(index) : *bounded_.layers[index - shape_->layers.size()];
}

std::array<LayerStore*, 2> TokenCache::StoresOf(size_t index) const {
  if (index >= shape_->layers.size()) return {&layer(index), nullptr};
  return {heads_.is_open() ? &layer(index) : nullptr, has_full_ ? &full_.tail(index) : nullptr};
}

TokenCache TokenCache::WithoutFull() const {
  TokenCache fork = *this;
  fork.full_.Adopt({});
  fork.has_full_ = false;
  // Or the sequence, which goes on, would have to copy them.
  fork.heads_.signals().DropNotes();
  return fork;
}

size_t TokenCache::own_bytes(bool only_host) const {
  return heads_.bytes(only_host) + full_.tail_bytes(only_host) + bounded_bytes(only_host);
}

size_t TokenCache::bounded_bytes(bool only_host) const {
  size_t total = BytesOf(bounded_.layers, only_host);
  if (recurrent() != nullptr) total += only_host ? recurrent()->host_bytes() : shape_->bounded.recurrent_bytes;
  return total;
}

void TokenCache::RequireNotTorn() const {
  if (is_torn_) throw Error("the GPU failed while this session's keys were being moved, so its cache is lost.");
}

int32_t TokenCache::PositionOfNewest(size_t tokens) const {
  int32_t position = next_position_;
  for (const Token token : std::span(tokens_).last(tokens)) position -= images_.Positions(token);
  return position;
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
    heads_.Reserve(tokens.size(), recording);
    if (has_full_) full_.Reserve(tokens.size());
    const BoundedShape& shape = shape_->bounded;
    if (shape.recurrent_bytes > 0 && bounded_.recurrent.use_count() != 1)
      next_recurrent_ = shape.make_recurrent(ledger_);
    for (const LayerPtr& store : bounded_.layers) store->Reserve(tokens.size());
  } catch (...) {
    Retract(0);
    throw;
  }
  for (const Token token : tokens) {
    const EntryTag tag{static_cast<uint32_t>(tokens_.size()), next_position_};
    heads_.Append(tag);
    if (has_full_) full_.Append(tag);
    for (const LayerPtr& store : bounded_.layers) store->Append(tag);
    tokens_.push_back(token);
    next_position_ += images_.Positions(token);
  }
  context_used_ += tokens.size();
  heads_.signals().Append(tokens.size(), recording);
}

void TokenCache::Branch(DraftTree tree) {
  if (tree.empty()) return;
  std::array<EntryTag, kMostTreeTokens> tags{};
  tags[0] = {static_cast<uint32_t>(tokens_.size() - tree.size()), PositionOfNewest(tree.size())};
  for (size_t node = 1; node < tree.size(); ++node)
    tags[node] = {tags[tree.parents[node]].source + 1, tags[tree.parents[node]].position + 1};
  ForEachStore(*this, [&](const LayerStore& store) {
    for (size_t index = 0; index < store.shape().kv_heads; ++index) {
      const PagedHead head = store.Pages(index);
      for (size_t node = 0; node < tree.size(); ++node) head.tag(head.size - tree.size() + node) = tags[node];
    }
  });
}

void TokenCache::KeepPath(DraftTree tree, size_t node) {
  const DraftTree::Path path = tree.PathTo(node);
  if (path.size <= node) {
    ForEachStore(*this, [&](LayerStore& store) { store.MovePathFirst(tree, path); });
    const auto newest = std::span(tokens_).last(tree.size());
    for (size_t depth = 0; depth < path.size; ++depth) newest[depth] = newest[path.nodes[depth]];
  }
  Retract(tree.size() - path.size);
}

RecurrentState* TokenCache::Commit(size_t tentative) {
  for (const LayerPtr& store : bounded_.layers) store->Commit(tentative);
  images_.NoteRead(tokens_);
  if (next_recurrent_) bounded_.recurrent = std::exchange(next_recurrent_, nullptr);
  return bounded_.recurrent.get();
}

void TokenCache::DropTokens(size_t count) {
  next_position_ = PositionOfNewest(count);
  context_used_ -= count;
  tokens_.resize(tokens_.size() - count);
  next_recurrent_ = nullptr;
  for (const LayerPtr& store : bounded_.layers) store->DropNewest(count);
  images_.TakeBack(tokens_.size());
  full_.Truncate(tokens_.size());
}

void TokenCache::Retract(size_t tokens) {
  heads_.DropNewest(tokens);
  DropTokens(tokens);
}

size_t TokenCache::RewindLimit() const {
  size_t limit = shape_->bounded.recurrent_bytes > 0 ? tokens_.size() : 0;
  for (const LayerPtr& store : bounded_.layers) limit = std::max(limit, store->RetractLimit(tokens_.size()));
  // Beside a full cache the heads only draft, so it does not matter what has chosen their entries.
  if (!has_full_) {
    limit = std::max(limit, heads_.uncut_from());
    for (const auto& [key, table] : heads_.signals().tables) limit = std::max(limit, table.end);
  }
  return std::min(limit, tokens_.size());
}

void TokenCache::Rewind(size_t tokens) {
  has_full_ ? heads_.Truncate(tokens) : heads_.DropNewest(tokens_.size() - tokens);
  DropTokens(tokens_.size() - tokens);
}

void TokenCache::Seal(size_t end) {
  full_.Seal(std::min(end, full_.size()), [this](TokenRange run) { return Keys(run); });
}

void TokenCache::Renumber(int32_t end, size_t lasting, const ParallelFor& parallel) {
  heads_.NoteCut();
  for (size_t index = 0; index < shape_->stored_layers(); ++index)
    layer(index).PrepareRenumber(end, index < shape_->layers.size() ? lasting : 0);
  is_torn_ = true;
  parallel(shape_->stored_layers(), [&](size_t index) { layer(index).Renumber(end); });
  is_torn_ = false;
  next_position_ = end;
  context_used_ = heads_.longest_head();
}

void TokenCache::Save(SectionWriter& out) const {
  RequireNotTorn();
  images_.Save(out, tokens_);
  out.Number("first_position", static_cast<uint32_t>(first_position()));
  out.Number("next_position", next_position_);
  // A working set is chosen anew.
  heads_.Save(out, shape_->has_heads);
  SaveBounded(out, bounded_, tokens_.size());
}

void TokenCache::SaveBounded(SectionWriter& out, const Bounded& bounded, size_t tokens) const {
  if (bounded.recurrent && tokens > 0) bounded.recurrent->Save(out);
  for (size_t index = shape_->layers.size(); const LayerPtr& store : bounded.layers) store->Save(out, index++);
}

TokenCache::Bounded TokenCache::LoadBounded(const SectionReader& in, size_t tokens) const {
  Bounded bounded{MakeLayers(*shape_, {shape_->layers.size(), shape_->stored_layers()}, ledger_)};
  for (size_t index = shape_->layers.size(); const LayerPtr& store : bounded.layers) store->Load(in, index++, tokens);
  if (shape_->bounded.recurrent_bytes > 0 && tokens > 0) {
    bounded.recurrent = shape_->bounded.make_recurrent(ledger_);
    bounded.recurrent->Load(in);
  }
  return bounded;
}

void TokenCache::Adopt(SavedText text, std::vector<Extent> extents) {
  tokens_ = std::move(text.tokens);
  images_ = std::move(text.images);
  next_position_ -= PositionOfNewest(tokens_.size());
  context_used_ = tokens_.size();
  heads_.Skip(tokens_.size());
  full_.Adopt(std::move(extents));
}

void TokenCache::Load(const SectionReader& in, SavedText text, const std::string& name, std::vector<Extent> extents) {
  Adopt(std::move(text), std::move(extents));
  const size_t tokens = tokens_.size();
  heads_.Load(in, tokens);
  bounded_ = LoadBounded(in, tokens);
  if (HasFullSections(in)) full_.Adopt(OpenFullSections(in, name, *this));
  // Earlier releases saved a cache that had never left memory as heads.
  if (has_full_ && full_.size() == 0) {
    full_.DropTail();
    for (size_t index = 0; index < shape_->layers.size(); ++index) full_.tail(index).Load(in, index, tokens);
    for (const HeadId id : shape_->ids) {
      const LayerStore& store = full_.tail(id.layer);
      RequireSound(store.size(id.head) == tokens && store.IsPlain(id.head), "a head's length");
    }
  }
  RequireSound(full_.size() == (has_full_ ? tokens : 0), "its method");
  const int64_t first = static_cast<int32_t>(in.Number("first_position", std::numeric_limits<uint32_t>::max()));
  next_position_ = static_cast<int32_t>(in.Number("next_position", kMaxTokens));
  RequireSound(-first <= std::ssize(tokens_) &&
                   std::cmp_greater_equal(next_position_ - first, std::max(heads_.longest_head(), full_.size())),
               "the first position");
  context_used_ = next_position_ - first;
}

}  // namespace kvsift
