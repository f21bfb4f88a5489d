// Files that have no name until they are given one, and so go however the process ends.
#pragma once
#include <string>

#include "base/files.h"
#include "kvsift/error.h"

namespace kvsift {

/// A write has found no room. The same write may succeed later.
class DiskFull : public DiskError {
 public:
  using DiskError::DiskError;
};

/// Throws DiskFull or DiskError, as `cause` has it.
[[noreturn]] void FailOnDisk(const std::string& action, int cause);

/// An empty one that only its owner can open. Throws DiskError.
File UnnamedFile(const std::string& folder);

/// The same in memory, or on macOS in TMPDIR.
File MemoryFile();
/// By which a library can open such a file. On macOS, it then shares the file's position.
std::string PathOfOpen(std::FILE* file);

/// How many files the process could have open.
size_t MostOpenFiles();

/// Makes any file such a one.
void MakePrivate(std::FILE* file);

/// Names it, without copying it. False on macOS, or if it lies on another file system, has lost a name already, or
/// `path` is taken.
bool GiveName(std::FILE* file, const std::string& path);

/// Another descriptor of the same file. It may share the first one's position. Throws DiskError.
int Reopen(int descriptor, int flags);

}  // namespace kvsift
