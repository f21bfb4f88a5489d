// How a job reads its prompt: where it starts, where it compresses, and where it leaves checkpoints.
#include <algorithm>
#include <utility>

#include "base/stopwatch.h"
#include "service/job.h"
#include "session/sizing.h"

namespace kvsift {
namespace {

/// A checkpoint must save this many tokens to be worth its memory.
constexpr size_t kLeastStride = 64;
/// Two questions may start with the same words.
constexpr size_t kSharedWords = 16;
/// A ratio cuts a conversation again once this share of it is uncut, so that all its cuts take linear time.
constexpr size_t kRecutShare = 8;

}  // namespace

Shelf::Match Job::FindCheckpoint() const {
  return order_.reuses_cache ? shelf_.Find(order_.scope, order_.prompt) : Shelf::Match();
}

size_t Job::BytesToStart(const Shelf::Match& match) const {
  const size_t steps = std::min(order_.sampling.max_tokens.value_or(kOpeningSteps), kOpeningSteps);
  const size_t seen = match.reach.prompt_tokens;
  return PeakBytes(order_.policy, seen, match.held_entries, order_.prompt.tokens.size() - seen, steps);
}

void Job::StartFrom(const Shelf::Match& match) {
  sequence_ = nullptr;
  read_ = 0;
  if (std::optional<Sequence> fork = match.entry ? shelf_.Open(match.entry, order_.policy) : std::nullopt) {
    sequence_ = std::make_unique<Sequence>(std::move(*fork));
    sequence_->Rewind(match.reach.kept_tokens);
    sequence_->ResetPeakBytes();
    read_ = match.reach.prompt_tokens;
  } else {
    sequence_ = std::make_unique<Sequence>(model_, order_.policy, shelf_.pool());
  }
  sequence_->SetTurnEnd(order_.prompt.turn_end);
  sequence_->SetImages(order_.prompt.images);
  sequence_->PinFrame(order_.pinned);
  reply_.cached_tokens = read_;
  reply_.timings.prompt = {};
}

std::vector<size_t> Job::Stops(size_t shared_tokens) const {
  const ServedPrompt& prompt = order_.prompt;
  // A cache that is never cut can go back to any token, unless some of its layers forget by themselves.
  if (!order_.policy.method.scorer && order_.policy.shape.bounded.empty()) return {};
  std::vector<size_t> wanted = {prompt.system.end, prompt.question_start};
  // An earlier prompt went the same way up to here, but its checkpoints lie too far on.
  if (shared_tokens < prompt.question_start) wanted.push_back(Excess(shared_tokens, kSharedWords));
  // Not within an image.
  for (size_t& stop : wanted) stop = prompt.transcript.TokensWithin(prompt.transcript.Offset(stop));
  std::ranges::sort(wanted);
  std::erase_if(wanted, [&](size_t stop) { return stop >= prompt.tokens.size(); });
  return wanted;
}

Observer Job::Watch(size_t tokens, const std::function<void()>& after_pass) {
  return {.on_progress =
              [this, &after_pass, tokens, before = read_ - reply_.cached_tokens, watch = Stopwatch()](
                  size_t done, size_t total) mutable {
                reply_.timings.prompt = {before + tokens * done / total,
                                         reply_.timings.prompt.seconds + watch.seconds()};
                exchange_->Post(reply_, {});
                after_pass();
                watch = Stopwatch();
              },
          .stop = exchange_->stop()};
}

bool Job::IsDueForCut(size_t end) const {
  const size_t least = std::max(order_.policy.protects ? order_.policy.asked.min_tokens : 0, end / kRecutShare);
  return sequence_->UncutTokens() + end - read_ >= least && end > order_.pinned.front().end;
}

void Job::ReadUpTo(size_t end, bool cuts, const std::function<void()>& after_pass) {
  const auto tokens = std::span(order_.prompt.tokens).first(end).subspan(read_);
  const Observer observer = Watch(tokens.size(), after_pass);
  cuts ? sequence_->ReadTurn(tokens, observer) : sequence_->Append(tokens, observer);
  read_ = end;
}

void Job::ReadForQuestion(const std::function<void()>& after_pass) {
  const std::span<const Token> tokens = order_.prompt.tokens;
  const size_t longest = std::max<size_t>(order_.policy.budget.value_or(kKeepAll) / 4, 1);
  const size_t start = std::clamp(order_.prompt.question_start, Excess(tokens.size(), longest), tokens.size() - 1);
  sequence_->Read(tokens.first(start), tokens.subspan(start), 0, Watch(tokens.size(), after_pass));
  read_ = tokens.size();
}

void Job::LeaveCheckpoint(Shelf::Place place) {
  const Transcript& transcript = order_.prompt.transcript;
  shelf_.Add(order_.scope, transcript.text().substr(0, transcript.Offset(read_)), *sequence_, place);
}

void Job::Read(const Shelf::Match& match, size_t slot, const std::function<void()>& after_pass) {
  const size_t size = order_.prompt.tokens.size();
  reply_.slot = slot;
  StartFrom(match);
  exchange_->Post(reply_, {});
  if (read_ < size && order_.policy.TakesQuestion()) {
    ReadForQuestion(after_pass);
  } else if (read_ < size) {
    for (const size_t stop : Stops(match.shared_tokens)) {
      if (stop <= read_) continue;
      const bool is_far = stop >= read_ + kLeastStride;
      const bool cuts = IsDueForCut(stop);
      // A budget cuts in any case.
      if (is_far || (cuts && !order_.policy.budget)) ReadUpTo(stop, cuts, after_pass);
      if (is_far) LeaveCheckpoint(Shelf::Place::kDocument);
    }
    ReadUpTo(size, false, after_pass);
  }
  if (reply_.cached_tokens < size) LeaveCheckpoint(Shelf::Place::kPrompt);
  reply_.timings.prompt.tokens = size - reply_.cached_tokens;
  text_ = order_.prompt.transcript.text();
  exchange_->Post(reply_, {});
}

}  // namespace kvsift
