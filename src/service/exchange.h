#pragma once
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>

#include "kvsift/service.h"

namespace kvsift {

/// What passes between a request's job and its Ticket. Safe to use from several threads.
class Exchange {
 public:
  /// `before_end` runs on the ticket's thread, before that learns of the end. It must stay valid even if the service
  /// goes.
  explicit Exchange(std::function<void()> before_end) : before_end_(std::move(before_end)) {}

  std::stop_token stop() const { return stop_.get_token(); }
  void Cancel() { stop_.request_stop(); }

  /// The text of `progress` is ignored.
  void Post(const Reply& progress, ReplyText added, bool is_done = false);
  void Fail(std::exception_ptr failure);

  std::optional<Update> Next(std::chrono::milliseconds patience);
  Reply Finish();

 private:
  std::function<void()> before_end_;
  std::stop_source stop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Update> updates_;  // The last one stays, once it is done.
  std::exception_ptr failure_;
  ReplyText whole_;  // What the ticket has taken. Only its thread uses it.
};

}  // namespace kvsift
