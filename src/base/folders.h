#pragma once
#include <filesystem>
#include <string>
#include <system_error>

namespace kvsift {

/// Makes the folder and its missing parents, each for the owner alone: what kvsift keeps there holds users' text.
std::error_code MakePrivateFolder(const std::filesystem::path& folder);

/// "kvsift" in the user's cache folder, made or not. Empty if there is none.
std::filesystem::path OwnCacheFolder();

/// Why kvsift would not choose this existing folder for caches, as "is in memory"; or "".
std::string ObjectionToFolder(const std::filesystem::path& folder);

/// Where caches go that leave memory: `named`, or else OwnCacheFolder if that is on a local disk. It makes the folder.
/// Throws DiskError.
std::string SpillFolder(const std::string& named);

}  // namespace kvsift
