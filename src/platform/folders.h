#pragma once
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include "kvsift/host.h"

namespace kvsift {

std::error_code WhyNotWritable(const std::filesystem::path& folder);

/// "kvsift" in the user's cache folder, made or not. Empty if there is none.
std::filesystem::path OwnCacheFolder();

bool IsInMemory(const std::filesystem::path& folder);
/// Why kvsift would not choose this existing folder for caches, as "is in memory"; or "".
std::string ObjectionToFolder(const std::filesystem::path& folder);

/// Where caches go that leave memory: `named`, or else OwnCacheFolder if that is on a local disk. It makes the folder.
/// Throws DiskError.
std::string SpillFolder(const std::string& named);

struct DiskSpace {
  size_t free = SIZE_MAX;
  size_t headroom = 0;  // What caches that are not in use leave free for others.
};
/// Of the folder's file system, where that says.
DiskSpace SpaceIn(const std::string& folder);

struct FileUse {
  size_t bytes = 0;
  std::chrono::system_clock::time_point used = {};
};
/// From one system call. Unset if the file has gone.
std::optional<FileUse> UseOf(const std::string& path);
/// False if it has gone.
bool MarkUsed(const std::string& path, std::chrono::system_clock::time_point time);

}  // namespace kvsift
