
#include <cerrno>
#include <chrono>
#include <filesystem>

#include "base/byte_stream.h"
#include "base/strings.h"
#include "platform/atomic_file.h"
#include "platform/folders.h"
#include "platform/unnamed_file.h"
#include "store/file_store.h"

namespace kvsift {
namespace {

namespace fs = std::filesystem;

/// A writer that lives touches its file more often than this.
constexpr std::chrono::minutes kAbandonedAfter(10);

class FolderStore final : public FileStore {
 public:
  explicit FolderStore(fs::path folder) : folder_(std::move(folder)) {}

  StoredFiles List(const std::string& prefix, const IsKnown& is_known) const override {
    StoredFiles files;
    std::error_code fault;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, fault)) {
      const std::string name = entry.path().filename();
      if (!name.starts_with(prefix)) continue;
      // Another process may remove a file at any moment.
      const std::optional<FileUse> use = is_known && is_known(name) ? FileUse() : UseOf(entry.path());
      if (use && !name.ends_with(kPartialSuffix)) {
        files.emplace(name, *use);
      } else if (use && std::chrono::system_clock::now() - use->used > kAbandonedAfter &&
                 (name.find(".kvs.") != std::string::npos || name.find(".seg.") != std::string::npos)) {
        std::error_code has_gone;
        fs::remove(entry, has_gone);
      }
    }
    if (fault) throw Error(Cat("cannot list ", Quote(folder_.string()), ": ", fault.message(), "."));
    return files;
  }

  File Get(const std::string& name) const override { return File(std::fopen((folder_ / name).c_str(), "rbe")); }

  void Put(const std::string& name, std::FILE* content) const override {
    if (GiveName(content, folder_ / name)) return;
    AtomicFile(folder_ / name).Commit([&](std::FILE* file) {
      MakePrivate(file);
      ByteReader(content, 0, FileSize(content)).CopyTo(ByteWriter(file));
    });
  }

  bool Touch(const std::string& name, std::chrono::system_clock::time_point time) const override {
    return MarkUsed(folder_ / name, time);
  }

  void Remove(const std::string& name) const override {
    std::error_code fault;
    fs::remove(folder_ / name, fault);
    if (fault) throw Error(Cat("cannot remove ", Quote((folder_ / name).string()), ": ", fault.message(), "."));
  }

 private:
  fs::path folder_;
};

}  // namespace

std::unique_ptr<FileStore> OpenFolderStore(const std::string& folder) {
  std::error_code fault = MakePrivateFolder(folder);
  if (!fault) fault = WhyNotWritable(folder);
  if (fault) throw InputError(Cat("cannot keep caches in ", Quote(folder), ": ", fault.message(), "."));
  return std::make_unique<FolderStore>(fs::absolute(folder));
}

}  // namespace kvsift
