#include "session/passes.h"

#include <memory_resource>

#include "session/batcher.h"

namespace kvsift {
namespace {

/// It is never destroyed, since a static session may outlive it.
std::pmr::memory_resource& Frames() {
  static auto* frames = new std::pmr::synchronized_pool_resource();
  return *frames;
}

}  // namespace

void* Passes::promise_type::operator new(size_t bytes) { return Frames().allocate(bytes); }

void Passes::promise_type::operator delete(void* frame, size_t bytes) { Frames().deallocate(frame, bytes); }

Passes::~Passes() {
  if (!handle_) return;
  try {
    while (forward().engine != nullptr || disk_work() != nullptr) Resume(std::make_exception_ptr(Cancelled()));
  } catch (...) {  // NOLINT(bugprone-empty-catch): that is how it ends.
  }
  handle_.destroy();
}

const Passes::promise_type& Passes::innermost() const {
  const promise_type* promise = &handle_.promise();
  while (promise->inner != nullptr) promise = &promise->inner->handle_.promise();
  return *promise;
}

bool Passes::Resume(std::exception_ptr failure) {
  promise_type& promise = handle_.promise();
  for (const BatchItem& item : failure ? promise.forward.items : std::span<const BatchItem>())
    item.cache->Retract(item.tokens);
  do {
    try {
      if (promise.inner != nullptr && promise.inner->Resume(std::exchange(failure, nullptr))) return true;
    } catch (...) {
      failure = std::current_exception();
    }
    promise = {.failure = std::exchange(failure, nullptr)};
    handle_.resume();
  } while (promise.inner != nullptr);
  if (promise.failure) std::rethrow_exception(std::exchange(promise.failure, nullptr));
  return !handle_.done();
}

void Drive(Passes passes, const std::stop_token& stop) {
  Strand strand{std::move(passes), stop};
  RunTogether({&strand, 1});
}

}  // namespace kvsift
