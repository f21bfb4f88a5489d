#include <limits>
#include <pugixml.hpp>

#include "base/machine.h"
#include "base/strings.h"
#include "net/http.h"
#include "store/snapshot_store.h"

namespace kvsift {
namespace {

/// A request to the server waits for a lookup here, and can read its prompt instead.
constexpr long kPatienceSeconds = 5;

class S3Store final : public SnapshotStore {
 public:
  explicit S3Store(const std::string& address) : address_(address) {
    const std::string path = address.substr(address.find("//") + 2) + '/';
    const std::string bucket = path.substr(0, path.find('/'));
    if (bucket.empty()) throw Error("it names no bucket.");
    prefix_ = path.substr(bucket.size() + 1);
    while (prefix_ == "/" || prefix_.ends_with("//")) prefix_.pop_back();
    base_.patience_seconds = kPatienceSeconds;
    base_.aws_region = Environment({"AWS_REGION", "AWS_DEFAULT_REGION"}).value_or("us-east-1");
    std::string endpoint = Environment({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"})
                               .value_or(Cat("https://s3.", base_.aws_region, ".amazonaws.com"));
    if (endpoint.ends_with('/')) endpoint.pop_back();
    base_.url = Cat(endpoint, '/', EscapeUrl(bucket));
    if (const auto key = Environment({"AWS_ACCESS_KEY_ID"})) {
      base_.aws_credentials = Cat(*key, ':', Environment({"AWS_SECRET_ACCESS_KEY"}).value_or(""));
    }
    if (const auto token = Environment({"AWS_SESSION_TOKEN"})) base_.headers = {"x-amz-security-token: " + *token};
  }

  std::vector<StoredFile> List(const std::string& prefix) const override {
    std::vector<StoredFile> files;
    std::string next;
    do {
      HttpRequest request = base_;
      request.url += Cat('?', next.empty() ? "" : Cat("continuation-token=", EscapeUrl(next), '&'),
                         "list-type=2&prefix=", EscapeUrl(prefix_ + prefix));
      pugi::xml_document xml;
      xml.load_string(Call(request).body.c_str());
      const pugi::xml_node result = xml.child("ListBucketResult");
      if (!result) throw Error(Cat(Quote(address_), " did not answer as S3 does."));
      for (const pugi::xml_node object : result.children("Contents")) {
        const std::string key = object.child_value("Key");
        if (!key.starts_with(prefix_)) continue;
        files.push_back({key.substr(prefix_.size()), static_cast<size_t>(object.child("Size").text().as_ullong()),
                         object.child_value("LastModified")});
      }
      next = result.child("IsTruncated").text().as_bool() ? result.child_value("NextContinuationToken") : "";
    } while (!next.empty());
    return files;
  }

  File Get(const std::string& name) const override {
    File file = UnnamedFile();
    HttpRequest request = RequestFor("GET", name);
    request.download = file.get();
    request.most_bytes = std::numeric_limits<size_t>::max();
    return Call(request, true).is_success() ? std::move(file) : nullptr;
  }

  void Put(const std::string& name, std::FILE* content) const override {
    HttpRequest request = RequestFor("PUT", name);
    request.upload = content;
    // The answer comes only once the whole object is stored.
    request.patience_seconds = HttpRequest().patience_seconds;
    Call(request);
  }

  void Remove(const std::string& name) const override { Call(RequestFor("DELETE", name), true); }

 private:
  HttpRequest RequestFor(const char* method, const std::string& name) const {
    HttpRequest request = base_;
    request.method = method;
    request.url += '/' + EscapeUrlPath(prefix_ + name);
    return request;
  }

  HttpResponse Call(const HttpRequest& request, bool may_be_missing = false) const {
    HttpResponse response;
    try {
      response = Send(request);
    } catch (const std::exception& error) {
      throw Error(Cat("a ", request.method, " at ", Quote(address_), " failed: ", error.what(), "."));
    }
    if (response.is_success() || (may_be_missing && response.status == 404)) return response;
    pugi::xml_document xml;
    xml.load_string(response.body.c_str());
    throw Error(Cat(Quote(address_), " answered a ", request.method, " with ", response.status, ' ',
                    Quote(xml.child("Error").child_value("Code")), "."));
  }

  std::string address_;
  std::string prefix_;
  HttpRequest base_;
};

}  // namespace

std::unique_ptr<SnapshotStore> OpenS3Store(const std::string& address) {
  try {
    auto store = std::make_unique<S3Store>(address);
    store->List("-");
    return store;
  } catch (const Error& error) {
    throw InputError(Cat("cannot keep snapshots in S3: ", error.what()));
  }
}

}  // namespace kvsift
