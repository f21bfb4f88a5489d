#include "streams.h"

#include <algorithm>
#include <utility>

#include "ggml.h"

namespace kvsift::simulated {
namespace {

bool Overlap(const Access& a, const Access& b) { return std::max(a.begin, b.begin) < std::min(a.end, b.end); }

}  // namespace

uint64_t Streams::Open() {
  streams_[++opened_];
  return opened_;
}

void Streams::Close(uint64_t stream) {
  WaitOnHost(Now(stream));
  streams_.erase(stream);
}

void Streams::Check(const Access& access, const Moment& after) const {
  for (const auto& [id, stream] : streams_) {
    const auto known = after.find(id);
    for (auto work = stream.pending.rbegin();
         work != stream.pending.rend() && (known == after.end() || work->number > known->second); ++work) {
      for (const Access& other : work->accesses) {
        if ((access.writes || other.writes) && Overlap(access, other))
          GGML_ABORT("a buffer was touched before its event");
      }
    }
  }
}

void Streams::Queue(uint64_t stream, std::vector<Access> accesses, std::function<void()> on_done) {
  Stream& own = streams_.at(stream);
  for (const Access& access : accesses) Check(access, own.after);
  own.pending.push_back({++own.after[stream], std::move(accesses), std::move(on_done)});
}

void Streams::EndReaders(const Access& access) {
  const auto reads = [&](const Access& other) { return !other.writes && Overlap(access, other); };
  for (auto& [id, stream] : streams_) {
    for (Work& work : stream.pending) {
      if (work.on_done && std::ranges::any_of(work.accesses, reads)) std::exchange(work.on_done, nullptr)();
    }
  }
}

void Streams::Wait(uint64_t stream, const Moment& moment) {
  Moment& after = streams_.at(stream).after;
  for (const auto [id, number] : moment) after[id] = std::max(after[id], number);
}

void Streams::WaitOnHost(const Moment& moment) {
  for (const auto [id, number] : moment) {
    const auto found = streams_.find(id);
    if (found == streams_.end()) continue;
    for (std::deque<Work>& pending = found->second.pending; !pending.empty() && pending.front().number <= number;
         pending.pop_front()) {
      if (pending.front().on_done) pending.front().on_done();
    }
  }
}

}  // namespace kvsift::simulated
