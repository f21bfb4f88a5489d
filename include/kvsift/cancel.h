#pragma once
#include <chrono>
#include <functional>

namespace kvsift {

/// Cancels the calls that take no stop token: tokenising, applying a template, compiling a schema, waiting for a store.
/// While it lives, such work on this thread asks `is_unwanted` now and then, and throws Cancelled if it says so.
class CancelScope {
 public:
  explicit CancelScope(std::function<bool()> is_unwanted);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

  /// Throws Cancelled if the calling thread's innermost scope says so. It is cheap enough for a loop.
  static void Check();

 private:
  std::function<bool()> is_unwanted_;
  CancelScope* outer_;
  std::chrono::steady_clock::time_point next_question_;
};

}  // namespace kvsift
