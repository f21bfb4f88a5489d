#pragma once
#include <atomic>
#include <chrono>
#include <string>

#include "net/http.h"

namespace kvsift {

/// Signed calls to one bucket, which are tried again while they may yet succeed. Safe to use from several threads.
class S3Client {
 public:
  /// `address` stands in its errors. The rest comes from the AWS variables of the environment.
  S3Client(std::string address, const std::string& bucket);

  /// `path` follows the bucket's address.
  HttpRequest RequestFor(const char* method, const std::string& path) const;
  /// Throws Unavailable once the tries are used up, and Error for a refusal.
  HttpResponse Call(const HttpRequest& request, bool may_be_missing = false) const;

  const std::string& address() const { return address_; }

 private:
  using Clock = std::chrono::steady_clock;

  HttpResponse CallOnce(const HttpRequest& request, bool may_be_missing) const;

  std::string address_;
  HttpRequest base_;
  /// After a call has failed for good, others fail at once until then, and try only once until one succeeds.
  mutable std::atomic<Clock::time_point> down_until_ = Clock::time_point();
};

}  // namespace kvsift
