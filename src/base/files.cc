#include "base/files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/decode.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/text.h"

namespace kvsift {

std::string ReadAll(std::FILE* file, std::string_view name, size_t max_bytes, std::string bytes) {
  std::array<char, 1 << 16> block{};
  while (std::feof(file) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file));
    if (std::ferror(file) != 0) {
      const std::string cause = std::generic_category().message(errno);
      throw InputError(Cat("cannot read ", name, ": ", cause, "."));
    }
    if (bytes.size() > max_bytes) {
      throw InputError(Cat(name, " is larger than the limit of ", FormatBytes(max_bytes), "."));
    }
  }
  return bytes;
}

File OpenForReading(const std::string& path, std::string_view kind) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    throw InputError(Cat(Quote(path), " is a directory, not a ", kind, "."));
  }
  File file(std::fopen(path.c_str(), "rb"));
  if (!file) {
    const std::string cause = std::generic_category().message(errno);
    throw InputError(Cat("cannot open the ", kind, " ", Quote(path), ": ", cause, "."));
  }
  return file;
}

std::string ReadTextFile(const std::string& path, size_t max_bytes) {
  const File file = path == "-" ? nullptr : OpenForReading(path, "text file");
  const std::string name = file ? Quote(path) : "standard input";
  return DecodeText(ReadAll(file ? file.get() : stdin, name, max_bytes), name);
}

}  // namespace kvsift
