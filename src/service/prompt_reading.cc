#include "service/prompt_reading.h"

#include "base/stopwatch.h"
#include "session/exact/spiller.h"
#include "session/reader.h"

namespace kvsift {
namespace {

/// A checkpoint must save this many tokens to be worth its memory.
constexpr size_t kLeastStride = 64;
/// Two questions may start with the same words.
constexpr size_t kSharedWords = 16;
/// A ratio cuts a conversation again once this share of it is uncut, so that all its cuts take linear time.
constexpr size_t kRecutShare = 8;

/// Where in the prompt a checkpoint or a cut may be worth while.
std::vector<size_t> Stops(const CheckedRequest& request, size_t shared_tokens) {
  const ServedPrompt& prompt = request.prompt;
  // A cache that is never cut can go back to any token, unless some of its layers forget by themselves.
  if (!request.plan.method.scorer && request.plan.shape.bounded.empty()) return {};
  std::vector<size_t> wanted = {prompt.system.end, prompt.question_start};
  // An earlier prompt went the same way up to here, but its checkpoints lie too far on.
  if (shared_tokens < prompt.question_start) wanted.push_back(Excess(shared_tokens, kSharedWords));
  // Not within an image.
  for (size_t& stop : wanted) stop = prompt.transcript.TokensWithin(prompt.transcript.Offset(stop));
  std::ranges::sort(wanted);
  std::erase_if(wanted, [&](size_t stop) { return stop >= prompt.tokens.size(); });
  return wanted;
}

}  // namespace

Sequence StartPrompt(const CheckedRequest& request, const CheckpointCache::Match& match, CheckpointCache& checkpoints,
                     Reply& reply) {
  const Plan& plan = request.plan;
  const ServedPrompt& prompt = request.prompt;
  std::optional<Sequence> fork = match.entry ? checkpoints.Open(match.entry, plan) : std::nullopt;
  reply.cached_tokens = fork ? match.reach.prompt_tokens : 0;
  if (fork) fork->Rewind(match.reach.kept_tokens);
  Sequence sequence = fork ? std::move(*fork) : Sequence(plan, checkpoints.pool());
  // Plans that evict nothing share their checkpoints, whatever their sizes.
  if (!plan.method.scorer) sequence.plan = std::make_shared<Plan>(plan);
  if (!plan.spills()) Spiller(sequence).UnspillIfItFits(0);
  sequence.peak_bytes = sequence.collector.replay_peak_bytes = sequence.cache.disk_read_bytes = 0;
  sequence.collector.frame.turn_end = prompt.turn_end;
  sequence.cache.images().Expect(prompt.images);
  sequence.PinFrame(request.pinned);
  return sequence;
}

void ReadPrompt(const CheckedRequest& request, size_t shared_tokens, CheckpointCache& checkpoints, Sequence& sequence,
                Reply& reply, const std::stop_token& stop, const std::function<void(bool has_read)>& on_news) {
  const Plan& plan = request.plan;
  const ServedPrompt& prompt = request.prompt;
  const std::span<const Token> tokens = prompt.tokens;
  size_t read = reply.cached_tokens;
  Rate& rate = reply.timings.prompt = {};
  on_news(false);

  size_t end = tokens.size();
  Stopwatch watch;
  const auto on_progress = [&](size_t done, size_t total) {
    rate = {read - reply.cached_tokens + (end - read) * done / total, rate.seconds + watch.seconds()};
    on_news(true);
    watch = Stopwatch();
  };
  const Observer observer{.on_progress = on_progress, .stop = stop};
  Reader reader(sequence, observer);
  const auto read_up_to = [&](size_t place, bool cuts) {
    const auto some = tokens.first(end = place).subspan(read);
    cuts ? reader.ReadTurn(some) : reader.Append(some);
    read = end;
  };
  const auto leave_checkpoint = [&](size_t at, CheckpointCache::Place place) {
    checkpoints.Add(request.scope, prompt.transcript.text().substr(0, prompt.transcript.Offset(at)),
                    Spiller(sequence).Checkpoint(), place);
  };
  if (read == tokens.size()) return;
  if (plan.TakesQuestion()) {
    const size_t longest = std::max<size_t>(plan.budget.value_or(kKeepAll) / 4, 1);
    const size_t start = std::clamp(prompt.question_start, Excess(end, longest), end - 1);
    reader.Read(tokens.first(start), tokens.subspan(start), 0);
  } else {
    for (const size_t place : Stops(request, shared_tokens)) {
      if (place <= read) continue;
      const bool is_far = place >= read + kLeastStride;
      const size_t uncut = sequence.cache.tokens_seen() - sequence.cache.uncut_from() + place - read;
      const bool cuts =
          uncut >= std::max(plan.conventions.min_tokens, place / kRecutShare) && place > request.pinned.front().end;
      // A budget cuts in any case.
      if (is_far || (cuts && !plan.budget)) read_up_to(place, cuts);
      if (is_far) leave_checkpoint(place, CheckpointCache::Place::kDocument);
    }
    read_up_to(tokens.size(), false);
  }
  leave_checkpoint(tokens.size(), CheckpointCache::Place::kPrompt);
  rate.tokens = tokens.size() - reply.cached_tokens;
}

}  // namespace kvsift
