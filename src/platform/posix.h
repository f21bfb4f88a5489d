// Calls that are the same on every system, so that no other folder needs its headers.
#pragma once
#include <cstdio>
#include <ctime>
#include <string>

namespace kvsift {

bool IsReadable(const char* path);

/// False if another process holds the file's lock. It lasts until the file is closed.
bool TryToLock(std::FILE* file);
/// False if it has set errno.
bool Truncate(std::FILE* file, size_t bytes);

struct FileVersion {
  std::string content;  // It changes with any ordinary write.
  std::string status;   // It changes even if the time of writing is set back, and on a rename or a chmod.
  size_t bytes = 0;
  std::time_t changed = 0;
};
FileVersion VersionOf(const std::string& path);

/// As a shell matches a name.
bool MatchesGlob(const char* pattern, const char* name, bool ignores_case = false);

/// The path of the program or library that holds this address, or "".
std::string LibraryWith(const void* address);

}  // namespace kvsift
