#pragma once
#include <coroutine>
#include <exception>
#include <functional>
#include <span>
#include <stop_token>
#include <utility>

#include "runtime/engine.h"

namespace kvsift {

/// A forward pass that is wanted. Its items have their tokens appended.
struct ForwardPass {
  Engine* engine = nullptr;
  std::span<const BatchItem> items = {};
  TokenRole role = TokenRole::kPrompt;
  size_t* sharers = nullptr;  // Gets how many wanted the pass that served it, unless null.
};

/// Work that waits for the disk. It may run on another thread, so it uses none of the engine's.
using DiskWork = std::function<void()>;

/// A coroutine that runs no forward pass itself, and never waits for the disk. It yields a ForwardPass, some DiskWork,
/// or other Passes to be run to their end. So one loop can drive many, and batch what they ask for. A failure is thrown
/// from the `co_yield`, after a pass's tokens have been taken back.
class [[nodiscard]] Passes {
 public:
  struct promise_type {
    struct Resumption : std::suspend_always {
      promise_type& promise;
      void await_resume() const {
        if (promise.failure) std::rethrow_exception(std::exchange(promise.failure, nullptr));
      }
    };

    /// From a pool, so that a decode step allocates nothing.
    static void* operator new(size_t bytes);
    static void operator delete(void* frame, size_t bytes);

    Passes get_return_object() { return Passes(std::coroutine_handle<promise_type>::from_promise(*this)); }
    static std::suspend_always initial_suspend() { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { failure = std::current_exception(); }
    Resumption yield_value(const ForwardPass& wanted) { return Await(forward, wanted); }
    Resumption yield_value(const DiskWork& wanted) { return Await(disk_work, &wanted); }
    Resumption yield_value(Passes&& wanted) { return Await(inner, &wanted); }

    template <typename T>
    Resumption Await(T& place, T wanted) {
      place = wanted;
      return {{}, *this};
    }

    ForwardPass forward;
    const DiskWork* disk_work = nullptr;
    Passes* inner = nullptr;
    std::exception_ptr failure;
  };

  Passes(Passes&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  /// Cancels what it waits for.
  ~Passes();

  /// Goes on to what it wants next, and returns false at its end. `failure` is that of what it wanted last.
  bool Resume(std::exception_ptr failure = nullptr);
  /// It wants one of these two.
  const ForwardPass& forward() const { return innermost().forward; }
  const DiskWork* disk_work() const { return innermost().disk_work; }

 private:
  explicit Passes(std::coroutine_handle<promise_type> handle) : handle_(handle) {}
  const promise_type& innermost() const;

  std::coroutine_handle<promise_type> handle_;
};

/// Runs them to their end on this thread.
void Drive(Passes passes, const std::stop_token& stop = {});

}  // namespace kvsift
