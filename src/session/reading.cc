// When the cache is cut while a prompt is read.
#include <algorithm>
#include <random>

#include "kernels/entries.h"
#include "session/sequence.h"

namespace kvsift {

void Sequence::Read(std::span<const Token> context, std::span<const Token> question, size_t pinned,
                    const Observer& observer) {
  RequireReadable(context, question, pinned);
  Settle();
  if (pinned > 0 && policy_.protects) pinned_.push_back({tokens_.size(), tokens_.size() + pinned});
  gates_ = {};
  try {
    if (policy_.TakesQuestion()) {
      ReadWithQuestion(context, question, observer);
      // kvpress counts a position for the mark that it puts before the question.
      if (!policy_.protects && !policy_.method.renumbers) ++next_position_;
    } else {
      Feed(context, policy_.KeepAfterReading(tokens_.size() + context.size()), observer);
    }
  } catch (...) {
    for (TokenRange& range : pinned_) range.end = std::clamp(tokens_.size(), range.begin, range.end);
    throw;
  }
  cache_.MarkPromptEnd();
  if (!policy_.WaitsForDecode()) cache_.ForgetQueries();
  if (!policy_.TakesQuestion()) Append(question, {.stop = observer.stop});
}

void Sequence::Append(std::span<const Token> tokens, const Observer& observer) {
  if (tokens.empty()) return;
  RequireReadable({}, tokens, 0);
  Settle();
  Feed(tokens, policy_.budget, observer);
  CountPeriodicPass(tokens.size());
}

void Sequence::Fill(size_t tokens) {
  std::vector<float> noise(2 * kMaxHeadSize);
  std::mt19937 random(1);
  std::ranges::generate(noise, [&] { return std::normal_distribution<float>()(random); });
  for (size_t left = tokens; left > 0;) {
    const size_t count = policy_.budget && policy_.chunk > 0 ? std::min(left, policy_.chunk) : left;
    cache_.Extend(count, next_position_, {});
    for (const HeadId id : cache_.head_ids()) {
      const PagedHead head = cache_.Pages(id);
      for (size_t slot = head.size - count; slot < head.size; ++slot) {
        WriteKey(head, slot, &noise[random() % kMaxHeadSize]);
        WriteValue(head, slot, &noise[random() % kMaxHeadSize]);
      }
    }
    tokens_.resize(tokens_.size() + count);
    next_position_ += static_cast<int32_t>(count);
    left -= count;
    if (policy_.budget) CutTo(*policy_.budget, Moment::kChunk);
  }
}

void Sequence::Feed(std::span<const Token> tokens, std::optional<size_t> keep, const Observer& observer) {
  const size_t chunk = keep && policy_.chunk > 0 ? policy_.chunk : tokens.size();
  for (size_t begin = 0; begin < tokens.size(); begin += chunk) {
    const size_t end = std::min(tokens.size(), begin + chunk);
    Forward(tokens.subspan(begin, end - begin), keep || policy_.WaitsForDecode(), observer.stop, [&](size_t done) {
      if (keep && begin + done == end) CutTo(*keep, end == tokens.size() ? Moment::kPromptEnd : Moment::kChunk);
      if (observer.on_progress) observer.on_progress(begin + done, tokens.size());
    });
  }
}

void Sequence::ReadWithQuestion(std::span<const Token> context, std::span<const Token> question,
                                const Observer& observer) {
  policy_ = policy_.ForQuestion(question.size());
  cache_.ResizeQueryWindow(question.size());
  const size_t carried = MeanEntries();
  const std::optional<size_t> keep = policy_.KeepAfterReading(tokens_.size() + context.size() + question.size());
  if (!keep || policy_.chunk == 0 || *keep >= carried + context.size() + question.size()) {
    std::vector<Token> whole(context.begin(), context.end());
    whole.insert(whole.end(), question.begin(), question.end());
    Feed(whole, policy_.chunk == 0 ? keep : std::nullopt, observer);
    return;
  }
  const size_t share = Excess(*keep, question.size());
  for (size_t done = 0; done < context.size();) {
    const auto chunk = context.subspan(done, std::min(policy_.chunk, context.size() - done));
    Forward(chunk, false, observer.stop);
    done += chunk.size();
    const size_t earned = DivideUp(share * (carried + done), carried + context.size());
    CutByProbe(question, policy_.method.schedule.fills_first ? share : earned, observer.stop);
    if (observer.on_progress) observer.on_progress(done, context.size());
  }
  if (context.empty()) CutByProbe(question, share, observer.stop);
  Forward(question, false, observer.stop);
}

/// Runs the question on top of the cache, lets it choose `keep` of the entries before it, and takes it back.
void Sequence::CutByProbe(std::span<const Token> question, size_t keep, const std::stop_token& stop) {
  if (MeanEntries() <= keep) return;
  const size_t before = tokens_.size();
  try {
    Forward(question, true, stop);
    Evict(keep + question.size(), Moment::kChunk);
  } catch (...) {
    TakeBack(tokens_.size() - before);
    throw;
  }
  TakeBack(question.size());
  Renumber(Moment::kPromptEnd);
}

}  // namespace kvsift
