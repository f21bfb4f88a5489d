#pragma once
#include <cstddef>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"

namespace kvsift {

struct StoredFile {
  std::string name;
  size_t bytes;
  std::string used;  // Sorts as the times do at which the files were last used.
};

/// Files that never change once they have a name. Any number of threads and processes may share one.
/// Everything throws Error, which is Unavailable if the fault may pass.
class SnapshotStore {
 public:
  virtual ~SnapshotStore() = default;

  virtual std::vector<StoredFile> List(const std::string& prefix) const = 0;
  /// Null if it has gone.
  virtual File Get(const std::string& name) const = 0;
  /// The name appears only with the whole content.
  virtual void Put(const std::string& name, std::FILE* content) const = 0;
  virtual void Remove(const std::string& name) const = 0;
};

/// Makes the folder if it is missing. Throws InputError if it cannot be written.
std::unique_ptr<SnapshotStore> OpenFolderStore(const std::string& folder);

/// Takes "s3://BUCKET/PREFIX", with the AWS variables of the environment. It makes no call yet.
/// `new_file` gives the files that it downloads into.
std::unique_ptr<SnapshotStore> OpenS3Store(const std::string& address, std::function<File()> new_file);

}  // namespace kvsift
