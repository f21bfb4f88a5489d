#include <algorithm>
#include <limits>
#include <pugixml.hpp>

#include "base/arithmetic.h"
#include "base/byte_stream.h"
#include "base/strings.h"
#include "store/file_store.h"
#include "store/s3_client.h"

namespace kvsift {
namespace {

/// A failure then costs one part. S3 takes at most 10,000 of them, and 5 GB in one call.
constexpr size_t kPartBytes = size_t{8} << 20;
constexpr size_t kMostParts = 10'000;

class S3Store final : public FileStore {
 public:
  S3Store(const std::string& address, const std::string& bucket, std::string prefix, std::function<File()> new_file)
      : client_(address, bucket), prefix_(std::move(prefix)), new_file_(std::move(new_file)) {}

  StoredFiles List(const std::string& prefix, const IsKnown& /*is_known*/) const override {
    StoredFiles files;
    std::string next;
    do {
      const std::string query = Cat('?', next.empty() ? "" : Cat("continuation-token=", EscapeUrl(next), '&'),
                                    "list-type=2&prefix=", EscapeUrl(prefix_ + prefix));
      pugi::xml_document xml;
      const pugi::xml_node result = Ask(client_.RequestFor("GET", query), "ListBucketResult", xml);
      for (const pugi::xml_node object : result.children("Contents")) {
        const std::string key = object.child_value("Key");
        if (!key.starts_with(prefix_)) continue;
        std::tm time{};
        strptime(object.child_value("LastModified"), "%Y-%m-%dT%T", &time);
        files[key.substr(prefix_.size())] = {object.child("Size").text().as_ullong(),
                                             std::chrono::system_clock::from_time_t(timegm(&time))};
      }
      next = result.child("IsTruncated").text().as_bool() ? result.child_value("NextContinuationToken") : "";
    } while (!next.empty());
    return files;
  }

  File Get(const std::string& name) const override {
    File file = new_file_();
    HttpRequest request = RequestFor("GET", name);
    request.download = file.get();
    request.most_bytes = std::numeric_limits<size_t>::max();
    return client_.Call(request, true).is_success() ? std::move(file) : nullptr;
  }

  void Put(const std::string& name, std::FILE* content) const override {
    const size_t size = FileSize(content);
    if (size > kPartBytes) return PutInParts(name, content, size);
    HttpRequest request = RequestFor("PUT", name);
    request.upload.emplace(content, 0, size);
    client_.Call(request);
  }

  void Remove(const std::string& name) const override { client_.Call(RequestFor("DELETE", name), true); }

 private:
  HttpRequest RequestFor(const char* method, const std::string& name, const std::string& query = "") const {
    return client_.RequestFor(method, '/' + EscapeUrlPath(prefix_ + name) + query);
  }

  pugi::xml_node Ask(const HttpRequest& request, const char* root, pugi::xml_document& xml) const {
    xml.load_string(client_.Call(request).body.c_str());
    if (!xml.child(root)) throw Error(Cat(Quote(client_.address()), " did not answer as S3 does."));
    return xml.child(root);
  }

  void PutInParts(const std::string& name, std::FILE* content, size_t size) const {
    pugi::xml_document xml;
    const pugi::xml_node begun = Ask(RequestFor("POST", name, "?uploads="), "InitiateMultipartUploadResult", xml);
    const std::string upload = "uploadId=" + EscapeUrl(begun.child_value("UploadId"));
    const size_t part_bytes = std::max(kPartBytes, DivideUp(size, kMostParts));
    try {
      std::string parts;
      for (size_t number = 1, begin = 0; begin < size; ++number, begin += part_bytes) {
        HttpRequest request = RequestFor("PUT", name, Cat("?partNumber=", number, '&', upload));
        request.upload.emplace(content, begin, std::min(size, begin + part_bytes));
        parts += Cat("<Part><PartNumber>", number, "</PartNumber><ETag>",
                     EscapeMarkup(client_.Call(request).headers["etag"]), "</ETag></Part>");
      }
      HttpRequest request = RequestFor("POST", name, '?' + upload);
      request.headers.emplace_back("Content-Type: application/xml");
      request.body = Cat("<CompleteMultipartUpload>", parts, "</CompleteMultipartUpload>");
      client_.Call(request);
    } catch (const Error&) {
      Abort(RequestFor("DELETE", name, '?' + upload));
      throw;
    }
  }

  /// Parts are paid for until then.
  void Abort(const HttpRequest& request) const try {
    client_.Call(request, true);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the upload's own failure says more.
  }

  S3Client client_;
  std::string prefix_;
  std::function<File()> new_file_;
};

}  // namespace

std::unique_ptr<FileStore> OpenS3Store(const std::string& address, std::function<File()> new_file) {
  const std::string path = address.substr(address.find("//") + 2) + '/';
  const std::string bucket = path.substr(0, path.find('/'));
  if (bucket.empty()) throw InputError("cannot keep caches in S3: it names no bucket.");
  std::string prefix = path.substr(bucket.size() + 1);
  while (prefix == "/" || prefix.ends_with("//")) prefix.pop_back();
  return std::make_unique<S3Store>(address, bucket, std::move(prefix), std::move(new_file));
}

}  // namespace kvsift
