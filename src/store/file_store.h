#pragma once
#include <cstddef>
#include <cstdio>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/files.h"
#include "platform/folders.h"

namespace kvsift {

using StoredFiles = std::map<std::string, FileUse>;

/// Files that never change once they have a name. Any number of threads and processes may share one.
/// Everything throws Error, which is Unavailable if the fault may pass.
class FileStore {
 public:
  virtual ~FileStore() = default;

  /// The use of a file that `is_known` may be left blank.
  using IsKnown = std::function<bool(const std::string& name)>;
  virtual StoredFiles List(const std::string& prefix, const IsKnown& is_known = {}) const = 0;
  /// Null if it has gone.
  virtual File Get(const std::string& name) const = 0;
  /// The name appears only with the whole content.
  virtual void Put(const std::string& name, std::FILE* content) const = 0;
  virtual void Remove(const std::string& name) const = 0;
  /// False if it is known to have gone.
  virtual bool Touch(const std::string& /*name*/, std::chrono::system_clock::time_point /*time*/) const { return true; }
};

/// Makes the folder if it is missing. Throws InputError if it cannot be written.
std::unique_ptr<FileStore> OpenFolderStore(const std::string& folder);

/// Takes "s3://BUCKET/PREFIX", with the AWS variables of the environment. It makes no call yet.
/// `new_file` gives the files that it downloads into.
std::unique_ptr<FileStore> OpenS3Store(const std::string& address, std::function<File()> new_file);

}  // namespace kvsift
