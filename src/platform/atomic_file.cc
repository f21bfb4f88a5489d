#include "platform/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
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
#include "platform/native.h"

namespace kvsift {
namespace {

/// Linux follows no more.
constexpr int kMostLinks = 40;

std::string CannotWrite(const std::string& path, int code) {
  return Cat("cannot write ", Quote(path), ": ", std::generic_category().message(code), ".");
}

void RequireDone(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
}

/// A link stays, and what it leads to is written, whether or not that exists yet.
std::filesystem::path TargetOf(const std::string& path) {
  std::filesystem::path target = std::filesystem::absolute(path);
  std::error_code fault;
  for (int links = 0; is_symlink(target, fault); ++links) {
    if (links == kMostLinks) throw InputError(CannotWrite(path, ELOOP));
    target = target.parent_path() / read_symlink(target, fault);
  }
  return target;
}

/// The next version of a file. Where the file system allows, it has no name until it is whole, so no kill leaves it.
class Successor {
 public:
  explicit Successor(const std::filesystem::path& target)
      : target_(target), partial_(Cat(target.string(), '.', std::random_device()(), kPartialSuffix)) {
    struct stat old{};
    const bool replaces = stat(target.c_str(), &old) == 0;
    const mode_t mode = replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE;
    int descriptor = native::OpenUnnamed(target.parent_path(), mode);
    is_named_ = descriptor < 0;
    if (is_named_) RequireDone(descriptor = open(partial_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
    file_.reset(fdopen(descriptor, "w+b"));
    if (!file_) throw std::bad_alloc();
    if (!replaces) return;
    const bool keeps_group =
        fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
    fchmod(descriptor, old.st_mode & (keeps_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
  }
  Successor(const Successor&) = delete;
  Successor& operator=(const Successor&) = delete;
  ~Successor() {
    if (is_named_) std::remove(partial_.c_str());
  }

  std::FILE* file() const { return file_.get(); }

  void TakeOver() {
    RequireDone(std::fflush(file()));
    RequireDone(fsync(fileno(file())));
    if (!is_named_) {
      if (LinkAs(target_) == 0) return;
      // A link cannot replace a file.
      RequireDone(LinkAs(partial_));
      is_named_ = true;
    }
    RequireDone(std::rename(partial_.c_str(), target_.c_str()));
    is_named_ = false;
  }

 private:
  int LinkAs(const std::string& path) const { return native::LinkUnnamed(fileno(file()), path) ? 0 : -1; }

  std::string target_;
  std::string partial_;
  File file_;
  bool is_named_;
};

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path_, ignored);
  if (path_.empty() || (exists(status) && !is_regular_file(status))) {
    throw InputError(Cat("cannot write ", Quote(path_), ": it is not a plain file."));
  }
  const std::filesystem::path folder = TargetOf(path_).parent_path() / ".";
  if (access(folder.c_str(), W_OK) != 0) throw InputError(CannotWrite(path_, errno));
}

void RequireWritable(const std::string& path) { const AtomicFile file(path); }

void WriteTextFile(const std::string& path, std::string_view text) { AtomicFile(path).Commit(text); }

void AtomicFile::Commit(std::string_view content) const {
  Commit([&](std::FILE* file) { ByteWriter(file).Bytes(content.data(), content.size()); });
}

void AtomicFile::Commit(const std::function<void(std::FILE*)>& fill) const try {
  Successor successor(TargetOf(path_));
  fill(successor.file());
  successor.TakeOver();
} catch (const std::system_error& error) {
  throw Error(CannotWrite(path_, error.code().value()));
}

}  // namespace kvsift
