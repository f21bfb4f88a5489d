#pragma once
#include <functional>
#include <mutex>
#include <set>
#include <string>

#include "common/json_forms.h"

namespace kvsift::server {

/// What becomes of the fields that kvsift does not know. Safe to use from several threads.
class Leniency {
 public:
  Leniency(bool is_strict, std::function<void(const std::string&)> log) : is_strict_(is_strict), log_(std::move(log)) {}

  bool is_strict() const { return is_strict_; }
  /// Logs each name once, up to so many.
  void Ignore(const std::string& name) {
    constexpr size_t kMostNames = 1000;
    const std::scoped_lock lock(mutex_);
    if (logged_.size() < kMostNames && logged_.insert(name).second)
      log_("note: the field " + apps::Dump(name) + " is ignored; --strict refuses it.");
  }

 private:
  bool is_strict_;
  std::function<void(const std::string&)> log_;
  std::mutex mutex_;
  std::set<std::string> logged_;
};

}  // namespace kvsift::server
