#include "net/http.h"

#include <curl/curl.h>

#include <array>
#include <exception>
#include <memory>
#include <utility>

#include "base/byte_stream.h"
#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/cancel.h"
#include "platform/machine.h"
#include "platform/posix.h"

namespace kvsift {
namespace {

constexpr size_t kMaxErrorBytes = size_t{1} << 20;

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : request_(request) {
    if (!curl_) throw NetworkError("libcurl cannot start.");
    for (const std::string& header : request.headers) AddHeader(header);
    Set(CURLOPT_URL, request.url.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    Set(CURLOPT_USERAGENT, "kvsift");
    Set(CURLOPT_FOLLOWLOCATION, request.follows_redirects ? 1L : 0L);
    Set(CURLOPT_NOSIGNAL, 1L);
    if (const auto certificates = CertificatesFile()) Set(CURLOPT_CAINFO, certificates->c_str());
    Set(CURLOPT_CONNECTTIMEOUT, request.patience_seconds);
    Set(CURLOPT_LOW_SPEED_TIME, request.patience_seconds);
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_ERRORBUFFER, message_.data());
    Set(CURLOPT_WRITEFUNCTION, &Guarded<&Transfer::Receive>);
    Set(CURLOPT_WRITEDATA, this);
    if (!request.aws_credentials.empty()) {
      Set(CURLOPT_AWS_SIGV4, Cat("aws:amz:", request.aws_region, ":s3").c_str());
      // S3 demands it, and libcurl adds it only from 8.1 on.
      AddHeader("x-amz-content-sha256: " + (request.upload ? Sha256(*request.upload) : Sha256(request.body)));
      Set(CURLOPT_USERPWD, request.aws_credentials.c_str());
    }
    if (request.method == "POST") Set(CURLOPT_POSTFIELDS, request.body.c_str());
    if (request.upload) {
      upload_ = *request.upload;
      Set(CURLOPT_UPLOAD, 1L);
      Set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(upload_.remaining()));
      Set(CURLOPT_READFUNCTION, &Guarded<&Transfer::Supply>);
      Set(CURLOPT_READDATA, this);
    }
    Set(CURLOPT_HTTPHEADER, headers_.get());
  }

  HttpResponse Run() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (request_.download != nullptr) ByteWriter(request_.download).Flush();
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK) throw NetworkError(message_[0] != '\0' ? message_.data() : curl_easy_strerror(code));
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &response_.status);
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(curl_.get(), CURLH_HEADER, -1, header)) != nullptr;)
      response_.headers[Lowercase(header->name)] = header->value;
    return std::move(response_);
  }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    if (curl_easy_setopt(curl_.get(), option, value) != CURLE_OK) throw NetworkError("the linked libcurl is too old.");
  }

  void AddHeader(const std::string& line) {
    if (line.find_first_of("\r\n") != std::string::npos) throw InputError("a token or key has a line break in it.");
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }

  /// No exception may cross libcurl.
  template <size_t (Transfer::*kStep)(char*, size_t)>
  static size_t Guarded(char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      return (transfer.*kStep)(data, size);
    } catch (...) {
      transfer.failure_ = std::current_exception();
      return CURL_READFUNC_ABORT;
    }
  }

  size_t Supply(char* data, size_t size) {
    size = std::min(size, upload_.remaining());
    upload_.Bytes(data, size);
    return size;
  }

  size_t Receive(char* data, size_t size) {
    CancelScope::Check();
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &response_.status);
    if (!response_.is_success()) {
      if (response_.body.size() > kMaxErrorBytes) throw NetworkError(Cat("it answered ", response_.status));
      response_.body.append(data, size);
      return size;
    }
    received_ += size;
    if (received_ > request_.most_bytes) throw NetworkError("it sent more than was expected");
    if (request_.download != nullptr) {
      ByteWriter(request_.download).Bytes(data, size);
    } else {
      response_.body.append(data, size);
    }
    return size;
  }

  const HttpRequest& request_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
  ByteReader upload_{nullptr, 0, 0};
  size_t received_ = 0;
  HttpResponse response_;
  std::exception_ptr failure_;
};

}  // namespace

std::optional<std::string> CertificatesFile() {
  if (auto chosen = Environment({"CURL_CA_BUNDLE", "SSL_CERT_FILE"})) return chosen;
  for (const char* path : {curl_version_info(CURLVERSION_NOW)->cainfo, "/etc/ssl/certs/ca-certificates.crt",
                           "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (path != nullptr && IsReadable(path)) return path;
  }
  return std::nullopt;
}

HttpResponse Send(const HttpRequest& request) {
  [[maybe_unused]] static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  return Transfer(request).Run();
}

std::string EscapeUrl(std::string_view text) {
  if (text.empty()) return "";
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

std::string EscapeUrlPath(std::string_view path) {
  std::string escaped;
  for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    escaped += EscapeUrl(path.substr(0, slash)) + '/';
    path.remove_prefix(slash + 1);
  }
  return escaped + EscapeUrl(path);
}

}  // namespace kvsift
