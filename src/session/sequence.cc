// The steps that every schedule is made of: run tokens, evict, renumber.
#include "session/sequence.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "methods/stages.h"
#include "runtime/engine.h"

namespace kvsift {
namespace {

/// Each rotation in place rounds the keys again, so while decoding they move only when this far out of place.
constexpr size_t kRenumberGap = 256;

/// Past this offset, positions return to 0, to keep llama.cpp's f32 angles accurate.
constexpr int32_t kMaxFirstPosition = 2048;

}  // namespace

Sequence::Sequence(Model model, Policy policy, std::shared_ptr<PagePool> pool)
    : model_(std::move(model)),
      policy_(std::move(policy)),
      cache_(policy_.shape, pool ? std::move(pool) : std::make_shared<PagePool>(policy_.byte_limit)) {}

CacheStats Sequence::Stats() const {
  const size_t seen = cache_.tokens_seen();
  const double mean = static_cast<double>(cache_.entries()) / static_cast<double>(cache_.head_ids().size());
  CacheStats stats{.method = policy_.name,
                   .tokens_seen = seen,
                   .entries_mean = mean,
                   .ratio = seen > 0 ? 1 - mean / static_cast<double>(seen) : 0,
                   .bytes = cache_.bytes(),
                   .peak_bytes = cache_.pool().peak_bytes(),
                   .full_bytes = FullBytes(model_.engine().facts(), seen),
                   .context_used = ContextUsed(),
                   .saw_question = policy_.TakesQuestion(),
                   .device_bytes = cache_.device_bytes()};
  for (size_t layer = 0; layer < cache_.shape().layers.size(); ++layer) {
    const auto heads = LayerOf(std::span(cache_.head_ids()), cache_, layer);
    const auto streaming = std::ranges::count_if(heads, [&](HeadId id) { return gates_.Streams(id.index); });
    stats.streaming_heads += streaming;
    if (streaming == std::ssize(heads)) stats.lazy_layers.push_back(layer);
  }
  return stats;
}

std::vector<std::string> Sequence::Pieces() const {
  const Vocabulary& vocabulary = model_.engine().vocabulary();
  std::vector<std::string> pieces(tokens_.size());
  std::ranges::transform(tokens_, pieces.begin(), [&](Token token) -> std::string {
    if (ImageParts::IsPatch(token)) return ImageParts::PatchOf(token) == 0 ? "[image]" : "";
    return vocabulary.has_tokenizer() ? vocabulary.Spelling(token) : Cat(' ', token);
  });
  return pieces;
}

size_t Sequence::MeanScoredEntries(const Method& method) const {
  size_t entries = 0;
  size_t heads = 0;
  for (const HeadId id : cache_.head_ids()) {
    if (!policy_.budget && method.Skips(id.layer)) continue;
    entries += cache_.Pages(id).size;
    ++heads;
  }
  return heads == 0 ? 0 : DivideUp(entries, heads);
}

void Sequence::RequireContextRoom(size_t tokens) const {
  // Admission cannot foresee how long the longest of ragged heads will grow.
  if (ContextUsed() + tokens > model_.info().context) {
    throw Error(Cat("the longest head has outgrown the context of ", model_.info().context, ". Keep fewer entries."));
  }
}

size_t Sequence::NextBatch(std::span<const Token> tokens, bool records) {
  const size_t batch = images_.Batch(tokens, model_.engine().micro_batch());
  if (!records) return batch;
  if (RoomInWindows() < batch) Digest(false);
  return std::min(batch, RoomInWindows());
}

ForwardShare Sequence::OpenPass(std::span<const Token> tokens, Recording recording) {
  // Room first, so that nothing can fail once the cache has grown.
  if (const size_t needed = tokens_.size() + tokens.size(); needed > tokens_.capacity()) tokens_.reserve(2 * needed);
  images_.Extend(cache_, tokens, next_position_, recording);
  peak_bytes_ = std::max(peak_bytes_, cache_.bytes());
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  const int32_t positions = images_.Positions(tokens);
  first_position_ -= static_cast<int32_t>(tokens.size()) - positions;
  return {&cache_, tokens, std::exchange(next_position_, next_position_ + positions), &logits_, &images_};
}

void Sequence::UndoPass(size_t tokens) {
  cache_.Retract(tokens);
  const int32_t positions = images_.Positions(std::span(tokens_).last(tokens));
  tokens_.resize(tokens_.size() - tokens);
  next_position_ -= positions;
  first_position_ += static_cast<int32_t>(tokens) - positions;
}

void Sequence::Forward(std::span<const Token> tokens, bool records, const std::stop_token& stop,
                       const std::function<void(size_t)>& on_batch) {
  RequireContextRoom(tokens.size());
  const Method& method = policy_.method;
  // The tokens before this one add no attention mass.
  size_t first_with_mass = method.needs_mass ? 0 : tokens.size();
  if (method.mass_of_last_queries) first_with_mass = tokens.size() - (tokens_.empty() ? 0 : 1);
  for (size_t done = 0; done < tokens.size();) {
    if (stop.stop_requested()) throw Cancelled();
    const bool has_mass = done >= first_with_mass;
    const auto batch = tokens.subspan(
        done, NextBatch(tokens.first(has_mass ? tokens.size() : first_with_mass).subspan(done), records));
    const ForwardShare share = OpenPass(batch, {records, has_mass});
    try {
      model_.engine().Forward(share, stop);
    } catch (...) {
      UndoPass(batch.size());
      throw;
    }
    done += batch.size();
    NoteTiles();
    if (on_batch) on_batch(done);
  }
}

void Sequence::NoteTiles() {
  const Token last = tokens_.back();
  if (!ImageParts::IsPatch(last)) return;
  const ImagePart& part = images_.Of(last);
  if (ImageParts::PatchOf(last) + 1 < part.tokens) return;
  for (const KeptTile& tile : part.content->tiles)
    tiles_.emplace_back(tile).first_token += Excess(tokens_.size(), part.tokens);
}

void Sequence::TakeBack(size_t tokens) {
  if (tokens == 0) return;
  UndoPass(tokens);
  cut_end_ = std::min(cut_end_, tokens_.size());
  logits_.clear();
  std::erase_if(tiles_, [&](const KeptTile& tile) { return tile.first_token + tile.tokens > tokens_.size(); });
}

void Sequence::CutTo(size_t keep, Moment moment, const std::stop_token& stop) {
  const Cut cut = MakeCut(keep, moment);
  const bool has_evicted = Evict(cut, {.stop = stop});
  passes_since_cut_ = 0;
  round_ = {};
  if (has_evicted) Renumber(moment);
}

Cut Sequence::MakeCut(size_t keep, Moment moment) const {
  Cut cut{keep, pinned_, policy_.ratio, policy_.budget.has_value(), moment};
  cut.passes = passes_since_cut_;
  if (moment == Moment::kDecoding && policy_.protects) {
    cut.pinned.push_back({tokens_.size() - 1, tokens_.size()});
  }
  if (!policy_.protects && moment == Moment::kPromptEnd && cache_.is_whole()) cut.kvpress_ratio = policy_.ratio;
  return cut;
}

bool Sequence::NeedsCut(const Cut& cut) const {
  const Method& method = policy_.method.At(cut.moment);
  const size_t entries = MeanScoredEntries(method);
  return (entries > cut.keep || method.HasOwnRule()) && entries >= method.prune_after;
}

bool Sequence::Evict(const Cut& cut, const Observer& observer) {
  if (!NeedsCut(cut)) return false;
  const Method& method = policy_.method.At(cut.moment);
  Gather(method, cut, observer);
  cut_end_ = tokens_.size();
  Compress(method, cut, cache_, gates_, model_.engine().Parallel());
  return true;
}

void Sequence::Renumber(Moment moment) {
  if (!policy_.method.renumbers) return;
  const size_t pinned_prefix = !pinned_.empty() && pinned_[0].begin == 0 ? pinned_[0].end : 0;
  const size_t lasting = std::min(kPageEntries, std::max(policy_.method.sinks, pinned_prefix));
  const size_t longest = cache_.longest_head();
  // RoPE sees only distances, so a sliding window can stay where it is while the sinks move up to it.
  const bool moves_sinks = moment != Moment::kPromptEnd && cache_.IsConsecutiveAfter(lasting, next_position_);
  const bool has_room = ContextUsed() + policy_.interval < model_.info().context;
  if (moment == Moment::kDecoding && !moves_sinks && has_room && ContextUsed() < longest + kRenumberGap) return;
  const int32_t end =
      moves_sinks && first_position_ < kMaxFirstPosition ? next_position_ : static_cast<int32_t>(longest);
  cut_end_ = tokens_.size();
  cache_.Renumber(end, moves_sinks ? lasting : 0, model_.engine().Parallel());
  next_position_ = end;
  first_position_ = end - static_cast<int32_t>(longest);
}

}  // namespace kvsift
