#include "hub/hub_client.h"

#include <algorithm>
#include <filesystem>

#include "base/byte_stream.h"
#include "base/json.h"
#include "base/machine.h"
#include "base/strings.h"

namespace kvsift {
namespace {

constexpr size_t kMaxPages = 1000;

bool StaysInside(const std::string& path) {
  const std::filesystem::path parts(path);
  return !path.empty() && path.find('\0') == std::string::npos && parts.is_relative() &&
         std::ranges::none_of(parts, [](const auto& part) { return part == ".." || part == "." || part.empty(); });
}

void ReadAnswer(const HttpResponse& response, const std::function<void(const Json&)>& read) {
  try {
    read(ParseJson(response.body, 16));
  } catch (const Json::exception&) {
    throw NetworkError("its answer is not the hub's JSON");
  }
}

}  // namespace

bool IsHubId(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

HubClient::HubClient(std::string repository, const std::string& token)
    : endpoint_(Environment({"MODEL_ENDPOINT", "HF_ENDPOINT"}).value_or("https://huggingface.co")),
      repository_(std::move(repository)) {
  if (!endpoint_.ends_with('/')) endpoint_ += '/';
  const std::string bearer(Trim(token.empty() ? Environment({"HF_TOKEN"}).value_or("") : token));
  if (!bearer.empty()) headers_.push_back("Authorization: Bearer " + bearer);
}

HttpResponse HubClient::Call(HttpRequest request) const {
  request.headers = headers_;
  request.follows_redirects = true;
  HttpResponse response = Send(request);
  if (response.is_success()) return response;
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    throw InputError(Cat("the hub answered ", response.status, ": it does not exist, or it is private or gated",
                         headers_.empty() ? " and needs HF_TOKEN." : " and the token does not open it."));
  }
  throw NetworkError(Cat("it answered ", response.status));
}

std::string HubClient::MainCommit() const {
  std::string commit;
  ReadAnswer(Call({Cat(endpoint_, "api/models/", repository_, "/refs")}), [&](const Json& refs) {
    for (const Json& branch : refs.at("branches")) {
      if (commit.empty() || branch.at("name") == "main") commit = branch.at("targetCommit");
    }
  });
  if (!IsHubId(commit)) throw NetworkError("it names no commit");
  return commit;
}

std::vector<HubFile> HubClient::Files(const std::string& commit) const {
  std::vector<HubFile> files;
  std::string url = Cat(endpoint_, "api/models/", repository_, "/tree/", commit, "?recursive=true");
  for (size_t page = 0; !url.empty(); ++page) {
    // The token goes with every page.
    if (page == kMaxPages || !url.starts_with(endpoint_)) throw NetworkError("its list of files leads elsewhere");
    const HttpResponse response = Call({url});
    ReadAnswer(response, [&](const Json& tree) {
      for (const Json& item : tree) {
        if (item.at("type") != "file") continue;
        const Json& content = item.contains("lfs") && item["lfs"].is_object() ? item["lfs"] : item;
        const HubFile file{item.at("path"), content.at("oid"), content.value("size", item.value("size", size_t{0}))};
        if (!StaysInside(file.path)) throw InputError(Cat("the hub lists the unsafe path ", Quote(file.path), "."));
        files.push_back(file);
      }
    });
    url = response.next_page;
  }
  return files;
}

void HubClient::Download(const std::string& commit, const HubFile& file, std::FILE* partial,
                         const std::function<void(size_t)>& on_progress) const {
  Call({.url = Cat(endpoint_, repository_, "/resolve/", commit, '/', EscapeUrlPath(file.path)),
        .download = partial,
        .resume_from = FileSize(partial),
        .most_bytes = file.bytes,
        .on_progress = on_progress});
}

}  // namespace kvsift
