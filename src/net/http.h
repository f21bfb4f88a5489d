// Requests through libcurl.
#pragma once
#include <cstddef>
#include <cstdio>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_stream.h"
#include "kvsift/error.h"

namespace kvsift {

/// No answer came, or only a part of one.
class NetworkError : public Error {
 public:
  using Error::Error;
};

struct HttpRequest {
  std::string url;
  std::string method = "GET";
  std::vector<std::string> headers = {};  // Authorization does not follow a redirect to another host or port.
  bool follows_redirects = false;
  /// If both are set, the request is signed for S3. The credentials are "KEY:SECRET".
  std::string aws_region = {};
  std::string aws_credentials = {};
  std::optional<ByteReader> upload = {};
  std::string body = {};                 // Of a POST.
  std::FILE* download = nullptr;         // Gets the body of a success.
  size_t most_bytes = size_t{64} << 20;  // Of the whole body.
  long patience_seconds = 30;            // Without a connection, or without a byte.
};

struct HttpResponse {
  long status = 0;
  std::string body;
  std::map<std::string, std::string> headers;  // By their names in lower case.

  bool is_success() const { return status / 100 == 2; }
};

/// Throws NetworkError, Cancelled, or std::system_error if the download cannot be written.
HttpResponse Send(const HttpRequest& request);

/// The certificates to trust. A library that has been installed with kvsift would look where it was built.
std::optional<std::string> CertificatesFile();

std::string EscapeUrl(std::string_view text);
/// The same, but slashes stay.
std::string EscapeUrlPath(std::string_view path);

}  // namespace kvsift
