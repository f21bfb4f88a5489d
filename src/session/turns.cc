// What a conversation needs beside a document: later texts, a way back, and room without end.
#include <algorithm>

#include "runtime/engine.h"
#include "session/sequence.h"

namespace kvsift {

void Sequence::PinFrame(std::vector<TokenRange> ranges) {
  if (ranges.empty() || tokens_.size() > ranges.back().end) return;
  template_end_ = ranges.front().end;
  if (policy_.protects) pinned_ = std::move(ranges);
}

size_t Sequence::PinnedTokens(size_t from, size_t to) const {
  size_t count = 0;
  for (const TokenRange range : pinned_) count += Excess(std::min(range.end, to), std::max(range.begin, from));
  return count;
}

void Sequence::ReadTurn(std::span<const Token> tokens, const Observer& observer) {
  RequireReadable(tokens, {}, 0);
  Settle(observer.stop);
  const Method& method = policy_.method;
  size_t judged_from = 0;
  if (!policy_.CutsAfterPrompt()) {
    DropLogs();
    // A replay can still judge the tokens since the last cut; a recorder has missed them.
    if (method.recorders.empty()) logged_from_ = cut_end_;
    if (!method.recorders.empty() || !method.replays.empty()) judged_from = logged_from_;
  }
  const size_t end = tokens_.size() + tokens.size();
  std::optional<size_t> keep = policy_.KeepAfterReading(end);
  if (keep && policy_.ratio && policy_.protects) {
    // What must stay comes on top of the ratio, or it would crowd the new text out.
    const size_t unjudged = Excess(cache_.mean_entries(), tokens_.size() - judged_from);
    const size_t pinned = PinnedTokens(judged_from, end);
    keep = std::max(*keep, unjudged + pinned + KeptCount(end - judged_from - pinned, *policy_.ratio, method.rounding));
  }
  gates_ = {};
  Feed(tokens, keep, true, observer);
  EndPrompt();
}

size_t Sequence::RewindLimit() const {
  if (policy_.method.needs_mass || policy_.TakesQuestion()) return tokens_.size();
  size_t limit = std::max(cut_end_, cache_.RetractLimit());
  for (const auto& [key, log] : cache_.logs()) limit = std::max(limit, log.end);
  return std::min(limit, tokens_.size());
}

void Sequence::Rewind(size_t tokens) {
  if (tokens == tokens_.size()) return;
  replaying_.reset();
  TakeBack(tokens_.size() - tokens);
  logged_from_ = std::min(logged_from_, tokens);
  template_end_ = std::min(template_end_, tokens);
  std::erase_if(pinned_, [&](TokenRange range) { return range.begin >= tokens; });
  for (TokenRange& range : pinned_) range.end = std::min(range.end, tokens);
}

size_t Sequence::EndlessStride() const {
  return std::max(std::clamp<size_t>(model_.info().context / 8, 1, kMaxStride), model_.engine().facts().image_block);
}

void Sequence::MakeRoom() {
  // One stride for the tokens to come, and one for their replay.
  const size_t context = model_.info().context;
  if (!policy_.is_endless || ContextUsed() + 2 * EndlessStride() <= context) return;
  replaying_.reset();
  Digest(true);
  // The recorded queries would be left behind at their positions.
  cache_.ForgetWindows();
  cut_end_ = tokens_.size();
  ShortenHeads(Excess(context, 3 * EndlessStride()));
  const auto end = static_cast<int32_t>(cache_.longest_head());
  cache_.Renumber(end, 0, model_.engine().Parallel());
  first_position_ = 0;
  next_position_ = end;
}

void Sequence::ShortenHeads(size_t most) {
  std::vector<HeadEdit> edits(cache_.head_ids().size());
  for (const HeadId id : cache_.head_ids()) {
    const PagedHead head = cache_.Pages(id);
    if (head.size <= most) continue;
    std::vector<uint32_t>& kept = edits[id.index].kept.emplace();
    size_t surplus = head.size - most;
    for (uint32_t slot = 0; slot < head.size; ++slot) {
      const size_t source = head.tag(slot).source;
      if (surplus == 0 || source < policy_.method.sinks || PinnedTokens(source, source + 1) > 0) {
        kept.push_back(slot);
      } else {
        --surplus;
      }
    }
  }
  cache_.Apply(edits, model_.engine().Parallel());
}

}  // namespace kvsift
