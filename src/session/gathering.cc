// What a method has gathered for it before a cut: digests of the tokens read, and restored entries.
#include <algorithm>

#include "runtime/engine.h"
#include "session/sequence.h"

namespace kvsift {

void Sequence::Store(const HeadFloats& floats, size_t layer, size_t first_token, Log& log) const {
  for (size_t head = 0; head < floats.size(); ++head) {
    const HeadId id = cache_.Id(layer, head);
    if (log.follows_entries) {
      log.heads[id.index].Write(HeadView(cache_, id).SlotsOf({first_token, first_token}).begin, floats[head]);
    } else {
      log.heads[id.index].Add(floats[head]);
    }
  }
}

Log& Sequence::LogOf(const Recorder& recorder) {
  Log& log = cache_.OpenLog(recorder.key, recorder.Sums(cache_.shape().layers[0]) == 0);
  log.end = std::max(log.end, logged_from_);
  if (recorder.reads_queries) log.end = std::max(log.end, tokens_.size() - cache_.queries().recorded());
  if (recorder.reads_inputs) log.end = std::max(log.end, tokens_.size() - cache_.inputs().recorded());
  return log;
}

size_t Sequence::RoomInWindows() {
  size_t room = kMaxTokens;
  for (const auto& recorder : policy_.method.recorders) {
    const size_t pending = tokens_.size() - LogOf(*recorder).end;
    if (recorder->reads_queries) room = std::min(room, cache_.queries().window() - pending);
    if (recorder->reads_inputs) room = std::min(room, cache_.inputs().window() - pending);
  }
  return room;
}

void Sequence::Digest(bool before_cut) {
  for (const auto& recorder : policy_.method.recorders) {
    Log& log = LogOf(*recorder);
    const TokenRange tokens{log.end, recorder->Reach({log.end, tokens_.size()}, before_cut)};
    if (tokens.size() == 0) continue;
    model_.engine().Parallel()(cache_.shape().layers.size(), [&](size_t layer) {
      Store(recorder->Record(ViewsOf(cache_, layer), tokens), layer, tokens.begin, log);
    });
    log.end = tokens.end;
  }
}

void Sequence::Gather(const Method& method, const Cut& cut, const Observer& observer) {
  cache_.Widen();
  Digest(true);
  RunReplays(method, cut, observer);
}

size_t Sequence::Restore(const Restoration& restoration, const std::stop_token& stop) {
  const size_t count = restoration.embeddings.rows();
  RequireContextRoom(count);
  tokens_.reserve(tokens_.size() + count);
  cache_.Extend(count, next_position_, {});
  try {
    model_.engine().ForwardAdapted(cache_, restoration, next_position_, stop);
  } catch (...) {
    cache_.Retract(count);
    throw;
  }
  // They stand for no token, so the last one takes their places in the history.
  tokens_.resize(tokens_.size() + count, std::max(Token{tokens_.back()}, 0));
  next_position_ += static_cast<int32_t>(count);
  pinned_.push_back({tokens_.size() - count, tokens_.size()});
  for (const auto& replay : policy_.method.replays) cache_.OpenLog(replay->key, true).end = tokens_.size();
  return count;
}

void Sequence::DropLogs() {
  cache_.DropLogs([](const std::string& /*key*/) { return true; });
  logged_from_ = tokens_.size();
  replaying_.reset();
}

}  // namespace kvsift
