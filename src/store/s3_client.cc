#include "store/s3_client.h"

#include <algorithm>
#include <pugixml.hpp>
#include <random>
#include <system_error>
#include <thread>
#include <utility>

#include "base/stopwatch.h"
#include "base/strings.h"
#include "kvsift/cancel.h"
#include "platform/machine.h"
#include "platform/posix.h"

namespace kvsift {
namespace {

/// A request to the server waits for a lookup here, and can read its prompt instead.
constexpr long kPatienceSeconds = 5;
constexpr int kTries = 10;
constexpr int kTriesPerTimeout = 5;
constexpr std::chrono::milliseconds kFirstPause(20);
constexpr std::chrono::milliseconds kLongestPause(800);
constexpr std::chrono::seconds kRest(2);

}  // namespace

S3Client::S3Client(std::string address, const std::string& bucket) : address_(std::move(address)) {
  base_.patience_seconds = kPatienceSeconds;
  base_.aws_region = Environment({"AWS_REGION", "AWS_DEFAULT_REGION"}).value_or("us-east-1");
  std::string endpoint = Environment({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"})
                             .value_or(Cat("https://s3.", base_.aws_region, ".amazonaws.com"));
  if (endpoint.ends_with('/')) endpoint.pop_back();
  base_.url = Cat(endpoint, '/', EscapeUrl(bucket));
  if (const auto key = Environment({"AWS_ACCESS_KEY_ID"}))
    base_.aws_credentials = Cat(*key, ':', Environment({"AWS_SECRET_ACCESS_KEY"}).value_or(""));
  if (const auto token = Environment({"AWS_SESSION_TOKEN"})) base_.headers = {"x-amz-security-token: " + *token};
}

HttpRequest S3Client::RequestFor(const char* method, const std::string& path) const {
  HttpRequest request = base_;
  request.method = method;
  request.url += path;
  // The answer to these comes only once all is stored.
  if (request.method == "PUT" || request.method == "POST") request.patience_seconds = HttpRequest().patience_seconds;
  return request;
}

HttpResponse S3Client::CallOnce(const HttpRequest& request, bool may_be_missing) const {
  HttpResponse response;
  const auto failure = [&](const char* cause) {
    return Cat("a ", request.method, " at ", Quote(address_), " failed: ", cause, ".");
  };
  try {
    if (request.download != nullptr &&
        (std::fseek(request.download, 0, SEEK_SET) != 0 || !Truncate(request.download, 0)))
      throw std::system_error(errno, std::generic_category());
    response = Send(request);
  } catch (const NetworkError& error) {
    throw Unavailable(failure(error.what()));
  } catch (const std::system_error& error) {
    throw Error(failure(error.what()));
  }
  if ((response.is_success() && request.method != "POST") || (may_be_missing && response.status == 404))
    return response;
  pugi::xml_document xml;
  xml.load_string(response.body.c_str());
  // Completing an upload can fail after its 200 has been sent.
  const pugi::xml_node fault = xml.child("Error");
  if (response.is_success() && !fault) return response;
  const std::string code = fault.child_value("Code");
  std::string message =
      Cat(Quote(address_), " answered a ", request.method, " with ", response.status, ' ', Quote(code), ".");
  const std::string region = response.headers.contains("x-amz-bucket-region")
                                 ? response.headers.at("x-amz-bucket-region")
                                 : fault.child_value("Region");
  if (!region.empty() && region != request.aws_region)
    message += Cat(" The bucket is in another region: set AWS_REGION=", OneLine(region), ".");
  const bool may_pass = response.status >= 500 || response.status == 429 || response.status == 408 ||
                        response.is_success() || code == "RequestTimeout";
  if (may_pass) throw Unavailable(message);
  throw Error(message);
}

HttpResponse S3Client::Call(const HttpRequest& request, bool may_be_missing) const {
  const Clock::time_point down_until = down_until_;
  if (Clock::now() < down_until) throw Unavailable(Cat(Quote(address_), " failed a moment ago. Try again later."));
  int tries = down_until == Clock::time_point() ? kTries : 1;
  for (auto pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    const Stopwatch watch;
    try {
      HttpResponse response = CallOnce(request, may_be_missing);
      down_until_ = Clock::time_point();
      return response;
    } catch (const Unavailable&) {
      tries -= watch.seconds() >= kPatienceSeconds ? kTriesPerTimeout : 1;
      if (tries <= 0) {
        down_until_ = Clock::now() + kRest;
        throw;
      }
    }
    // At random, so that replicas do not all come back at once.
    std::this_thread::sleep_for(pause / 2 + std::chrono::milliseconds(std::random_device()() % (pause.count() / 2)));
    CancelScope::Check();
  }
}

}  // namespace kvsift
