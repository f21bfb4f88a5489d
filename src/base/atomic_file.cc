#include "base/atomic_file.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <utility>

#include "base/byte_stream.h"
#include "base/files.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "kvsift/text.h"

namespace kvsift {
namespace {

std::string CannotWrite(const std::string& path, int code) {
  return Cat("cannot write ", Quote(path), ": ", std::generic_category().message(code), ".");
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path_, ignored);
  if (path_.empty() || (exists(status) && !is_regular_file(status))) {
    throw InputError(Cat("cannot write ", Quote(path_), ": it is not a plain file."));
  }
  const std::filesystem::path folder = std::filesystem::absolute(path_).parent_path() / ".";
  if (access(folder.c_str(), W_OK) != 0) throw InputError(CannotWrite(path_, errno));
}

void RequireWritable(const std::string& path) { const AtomicFile file(path); }

void WriteTextFile(const std::string& path, std::string_view text) { AtomicFile(path).Commit(text); }

void AtomicFile::Commit(std::string_view content) const {
  Commit([&](std::FILE* file) { ByteWriter(file).Bytes(content.data(), content.size()); });
}

void AtomicFile::Commit(const std::function<void(std::FILE*)>& fill) const {
  const std::string partial = Cat(path_, '.', std::random_device()(), kPartialSuffix);
  const File file(std::fopen(partial.c_str(), "w+bx"));
  if (!file) throw Error(CannotWrite(path_, errno));
  try {
    fill(file.get());
    if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0 ||
        std::rename(partial.c_str(), path_.c_str()) != 0) {
      throw std::system_error(errno, std::generic_category());
    }
  } catch (const std::system_error& error) {
    std::remove(partial.c_str());
    throw Error(CannotWrite(path_, error.code().value()));
  } catch (...) {
    std::remove(partial.c_str());
    throw;
  }
}

}  // namespace kvsift
