#pragma once
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "net/http.h"

namespace kvsift {

struct HubFile {
  std::string path;  // It cannot leave the folder that it is joined to.
  std::string id;    // Hexadecimal: the content's SHA-256, or for a small file git's name for it.
  size_t bytes;
};

/// Whether the text is as many hexadecimal digits as a commit's or a file's id has.
bool IsHubId(std::string_view text);

/// One repository on the hub. Everything throws InputError if the hub refuses, and else NetworkError.
class HubClient {
 public:
  HubClient(std::string repository, const std::string& token);

  std::string MainCommit() const;
  std::vector<HubFile> Files(const std::string& commit) const;
  /// Appends what `partial` lacks.
  void Download(const std::string& commit, const HubFile& file, std::FILE* partial,
                const std::function<void(size_t)>& on_progress) const;

 private:
  HttpResponse Call(HttpRequest request) const;

  std::string endpoint_;
  std::string repository_;
  std::vector<std::string> headers_;
};

}  // namespace kvsift
