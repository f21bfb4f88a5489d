#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <iomanip>

#include "base/atomic_file.h"
#include "base/byte_stream.h"
#include "base/folders.h"
#include "base/strings.h"
#include "store/snapshot_store.h"

namespace kvsift {
namespace {

namespace fs = std::filesystem;

/// A writer that lives touches its file more often than this.
constexpr std::chrono::minutes kAbandonedAfter(10);

class FolderStore final : public SnapshotStore {
 public:
  explicit FolderStore(fs::path folder) : folder_(std::move(folder)) {}

  std::vector<StoredFile> List(const std::string& prefix) const override {
    std::vector<StoredFile> files;
    std::error_code fault;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, fault)) {
      const std::string name = entry.path().filename();
      if (!name.starts_with(prefix)) continue;
      // Another process may remove a file at any moment.
      std::error_code has_gone;
      const fs::file_time_type used = entry.last_write_time(has_gone);
      const size_t bytes = has_gone ? 0 : entry.file_size(has_gone);
      if (has_gone) continue;
      if (!name.ends_with(kPartialSuffix)) {
        const auto since_1970 = std::chrono::file_clock::to_sys(used).time_since_epoch();
        files.push_back({name, bytes, Cat(std::setw(20), since_1970.count())});
      } else if (name.find(".kvs.") != std::string::npos && fs::file_time_type::clock::now() - used > kAbandonedAfter) {
        fs::remove(entry, has_gone);
      }
    }
    if (fault) throw Error(Cat("cannot list ", Quote(folder_.string()), ": ", fault.message(), "."));
    return files;
  }

  File Get(const std::string& name) const override {
    File file(std::fopen((folder_ / name).c_str(), "rb"));
    if (file) futimens(fileno(file.get()), nullptr);
    return file;
  }

  void Put(const std::string& name, std::FILE* content) const override {
    AtomicFile(folder_ / name).Commit([&](std::FILE* file) {
      ByteReader(content, 0, FileSize(content)).CopyTo(ByteWriter(file));
    });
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

std::unique_ptr<SnapshotStore> OpenFolderStore(const std::string& folder) {
  std::error_code fault = MakePrivateFolder(folder);
  if (!fault && access(folder.c_str(), W_OK) != 0) fault.assign(errno, std::generic_category());
  if (fault) throw InputError(Cat("cannot keep snapshots in ", Quote(folder), ": ", fault.message(), "."));
  return std::make_unique<FolderStore>(fs::absolute(folder));
}

}  // namespace kvsift
