// When the cache is cut while a prompt is read.
#include <algorithm>

#include "base/machine.h"
#include "session/sequence.h"

namespace kvsift {

void Sequence::Read(std::span<const Token> context, std::span<const Token> question, size_t pinned,
                    const Observer& observer) {
  RequireReadable(context, question, pinned);
  Settle(observer.stop);
  if (pinned > 0 && policy_.protects) pinned_.push_back({tokens_.size(), tokens_.size() + pinned});
  if (tokens_.empty()) template_end_ = pinned;
  if (!policy_.CutsAfterPrompt()) DropLogs();
  gates_ = {};
  try {
    if (policy_.TakesQuestion()) {
      ReadWithQuestion(context, question, observer);
      // kvpress counts a position for the mark that it puts before the question.
      if (!policy_.protects && !policy_.method.renumbers) ++next_position_;
    } else {
      Feed(context, policy_.KeepAfterReading(tokens_.size() + context.size()), true, observer);
    }
  } catch (...) {
    for (TokenRange& range : pinned_) range.end = std::clamp(tokens_.size(), range.begin, range.end);
    template_end_ = std::min(template_end_, tokens_.size());
    throw;
  }
  EndPrompt();
  if (!policy_.TakesQuestion()) Append(question, {.stop = observer.stop});
}

void Sequence::EndPrompt() {
  cache_.MarkPromptEnd();
  // The scores of a long text can take a quarter as much as a small cache does.
  if (!cache_.is_whole()) TrimHeap();
  if (policy_.WaitsForDecode()) return;
  policy_.CutsAfterPrompt() ? Digest(true) : DropLogs();
  cache_.ForgetWindows();
  // Only a replay reads a token again.
  size_t replayed = policy_.method.replays.empty() && !policy_.method.decode_stage ? tokens_.size() : cut_end_;
  for (const auto& [key, log] : cache_.logs()) replayed = std::min(replayed, log.end);
  images_.Forget(std::span(tokens_).first(replayed));
}

void Sequence::Append(std::span<const Token> tokens, const Observer& observer) {
  if (tokens.empty()) return;
  RequireReadable({}, tokens, 0);
  Settle(observer.stop);
  Feed(tokens, policy_.budget, false, observer);
  CountQuestion(tokens.size(), observer.stop);
}

void Sequence::CutDocument(size_t keep, const Observer& observer) {
  const Method& method = policy_.method;
  Cut cut = MakeCut(keep, Moment::kPromptEnd);
  if (method.restoration && NeedsCut(cut)) {
    Gather(method, cut, observer);
    const size_t restored = Restore(*method.restoration, observer.stop);
    cut = MakeCut(policy_.KeepAfterReading(tokens_.size()).value_or(keep), Moment::kPromptEnd);
    cut.restored = restored;
  }
  passes_since_cut_ = 0;
  round_ = {};
  if (Evict(cut, observer)) Renumber(Moment::kPromptEnd);
}

void Sequence::Feed(std::span<const Token> tokens, std::optional<size_t> keep, bool is_document,
                    const Observer& observer) {
  size_t chunk = keep && policy_.chunk > 0 ? policy_.chunk : tokens.size();
  if (policy_.is_endless) chunk = std::min(chunk, EndlessStride());
  // A replay after the whole text is half of the work.
  const bool ends_in_replay = keep && chunk >= tokens.size() && !policy_.method.replays.empty();
  const size_t read_share = ends_in_replay ? tokens.size() / 2 : tokens.size();
  const auto report = [&](size_t done) {
    if (observer.on_progress) observer.on_progress(done, tokens.size());
  };
  Observer replaying{.stop = observer.stop};
  if (ends_in_replay) {
    replaying.on_progress = [&](size_t done, size_t total) {
      report(read_share + (tokens.size() - read_share - 1) * done / total);
    };
  }
  for (size_t begin = 0, end = 0; begin < tokens.size(); begin = end) {
    end = begin + images_.Boundary(tokens.subspan(begin), std::min(tokens.size() - begin, chunk));
    MakeRoom();
    Forward(tokens.subspan(begin, end - begin), keep || policy_.CutsAfterPrompt(), observer.stop, [&](size_t done) {
      const bool is_last = begin + done == tokens.size();
      if (keep && is_last && is_document) {
        CutDocument(*keep, replaying);
      } else if (keep && begin + done == end) {
        CutTo(*keep, is_last ? Moment::kPromptEnd : Moment::kChunk, observer.stop);
      }
      report(is_last ? tokens.size() : (begin + done) * read_share / tokens.size());
    });
  }
}

void Sequence::ReadWithQuestion(std::span<const Token> context, std::span<const Token> question,
                                const Observer& observer) {
  policy_ = policy_.ForQuestion(question.size());
  cache_.ResizeWindows(question.size(), 0);
  const size_t carried = cache_.mean_entries();
  const std::optional<size_t> keep = policy_.KeepAfterReading(tokens_.size() + context.size() + question.size());
  if (!keep || policy_.chunk == 0 || *keep >= carried + context.size() + question.size()) {
    std::vector<Token> whole(context.begin(), context.end());
    whole.insert(whole.end(), question.begin(), question.end());
    Feed(whole, policy_.chunk == 0 ? keep : std::nullopt, false, observer);
    return;
  }
  const size_t share = Excess(*keep, question.size());
  const size_t stride = policy_.is_endless ? std::min(policy_.chunk, EndlessStride()) : policy_.chunk;
  for (size_t done = 0; done < context.size();) {
    const auto chunk =
        context.subspan(done, images_.Boundary(context.subspan(done), std::min(stride, context.size() - done)));
    MakeRoom();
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
  if (cache_.mean_entries() <= keep) return;
  const size_t before = tokens_.size();
  BoundedState bounded = cache_.bounded();
  const auto take_back = [&] {
    TakeBack(tokens_.size() - before);
    cache_.SetBounded(std::move(bounded));
  };
  try {
    Forward(question, true, stop);
    Evict(MakeCut(keep + question.size(), Moment::kChunk), {.stop = stop});
  } catch (...) {
    take_back();
    throw;
  }
  take_back();
  Renumber(Moment::kPromptEnd);
}

}  // namespace kvsift
