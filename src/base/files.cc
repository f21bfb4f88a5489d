#include "base/files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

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

void RequireUtf8(std::string_view text, std::string_view name) {
  const size_t valid = std::min(ValidUtf8Prefix(text), text.find('\0'));
  if (valid == text.size()) return;
  const auto line = std::ranges::count(text.substr(0, valid), '\n') + 1;
  throw InputError(Cat(name, " is binary or not UTF-8 text (line ", line, "). Save it as plain UTF-8."));
}

std::string DecodeText(std::string_view bytes, std::string_view name) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  RequireUtf8(bytes, name);
  if (Trim(bytes).empty()) throw InputError(Cat(name, " is empty."));
  std::string text;
  text.reserve(bytes.size());
  char previous = 0;
  for (const char byte : bytes) {
    if (byte != '\n' || previous != '\r') text += byte == '\r' ? '\n' : byte;
    previous = byte;
  }
  return text;
}

std::string ReadTextFile(const std::string& path, size_t max_bytes) {
  const File file = path == "-" ? nullptr : OpenForReading(path, "text file");
  const std::string name = file ? Quote(path) : "standard input";
  return DecodeText(ReadAll(file ? file.get() : stdin, name, max_bytes), name);
}

}  // namespace kvsift
