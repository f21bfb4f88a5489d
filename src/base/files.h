#pragma once
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace kvsift {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

/// Throws InputError, calling the file a `kind`, if it cannot be opened or is a directory.
File OpenForReading(const std::string& path, std::string_view kind);

/// `bytes`, and all that is left of it. Throws InputError.
std::string ReadAll(std::FILE* file, std::string_view name, size_t max_bytes, std::string bytes = "");

}  // namespace kvsift
