#include "server/request_memory.h"

#include <algorithm>
#include <string>
#include <utility>

#include "kvsift/bytes.h"
#include "kvsift/cancel.h"
#include "kvsift/error.h"
#include "kvsift/host.h"

namespace kvsift::server {
namespace {

// The most that parsing, the template and the tokeniser were measured to take, with a margin.
constexpr size_t kCostOfByte = 40;
constexpr size_t kCostOfValue = 128;
constexpr size_t kCostOfObject = 4096;
/// A reply under way keeps this share of that.
constexpr size_t kKeptShare = 8;
/// So much of each body is outside the limit, so that a small request is never turned away.
constexpr size_t kFreeBodyBytes = size_t{64} << 10;
constexpr size_t kSmallShare = 256;
constexpr std::chrono::milliseconds kMemoryPoll(50);

/// The C library would keep it.
void ReturnToSystem(size_t freed) {
  if (freed > kCostOfByte * kFreeBodyBytes) TrimHeap();
}

}  // namespace

RequestMemory::RequestMemory(size_t limit, std::chrono::seconds patience)
    : limit_(limit), patience_(patience), bodies_{limit / 8}, work_{{{limit / 8}, {limit - limit / 4}}} {}

RequestMemory::Lease::~Lease() {
  ReturnToSystem(std::max(estimate_, kCostOfByte * body_));
  const std::scoped_lock lock(memory_.mutex_);
  memory_.bodies_.used -= body_;
  memory_.work_.at(share_).used -= work_;
  memory_.freed_.notify_all();
}

void RequestMemory::Lease::HoldBody(size_t bytes) {
  bytes -= std::min(bytes, kFreeBodyBytes);
  if (bytes == body_) return;
  const std::scoped_lock lock(memory_.mutex_);
  Share& bodies = memory_.bodies_;
  if (bytes > bodies.capacity)
    throw InputError("the body is too large for --request-memory, " + FormatBytes(memory_.limit_) + ".");
  if (bodies.used - body_ + bytes > bodies.capacity)
    throw Unavailable("other requests' bodies fill --request-memory. Try again later.");
  bodies.used += bytes - std::exchange(body_, bytes);
}

void RequestMemory::Lease::HoldWork(size_t bytes) {
  const size_t index = bytes > memory_.limit_ / kSmallShare ? 1 : 0;
  Share& share = memory_.work_.at(index);
  if (bytes > share.capacity) {
    throw InputError("the request is too large or has too many parts: it may take " + FormatBytes(bytes) +
                     ", and --request-memory leaves one " + FormatBytes(share.capacity) + ".");
  }
  std::unique_lock lock(memory_.mutex_);
  // First, or two that grow could wait for each other.
  memory_.work_.at(share_).used -= std::exchange(work_, 0);
  memory_.freed_.notify_all();
  for (const auto end = std::chrono::steady_clock::now() + memory_.patience_; share.used + bytes > share.capacity;) {
    CancelScope::Check();
    if (std::chrono::steady_clock::now() > end)
      throw Unavailable("other requests fill --request-memory. Try again later.");
    memory_.freed_.wait_for(lock, kMemoryPoll);
  }
  share.used += work_ = bytes;
  share_ = index;
}

void RequestMemory::Lease::HoldWorkOnFile(std::string_view body) { HoldWork(estimate_ = kCostOfByte * body.size()); }

void RequestMemory::Lease::HoldWorkOnText(std::string_view text) { HoldMore(kCostOfByte * text.size()); }

void RequestMemory::Lease::HoldWorkOnJson(std::string_view body) {
  // In strings too, since a tool call's arguments are parsed again.
  const size_t objects = std::ranges::count(body, '{') + std::ranges::count(body, '[');
  const size_t values = std::ranges::count(body, ',');
  HoldWork(estimate_ = kCostOfByte * body.size() + kCostOfValue * values + kCostOfObject * objects);
}

void RequestMemory::Lease::HoldCopies(size_t replies) {
  if (replies > 1) HoldWork(estimate_ + (replies - 1) * (estimate_ / kKeptShare));
}

void RequestMemory::Lease::EndWork(size_t replies) {
  ReturnToSystem(estimate_);
  const size_t kept = std::min(work_, replies * (estimate_ / kKeptShare));
  const std::scoped_lock lock(memory_.mutex_);
  memory_.work_.at(share_).used -= std::exchange(work_, kept) - kept;
  memory_.freed_.notify_all();
}

}  // namespace kvsift::server
