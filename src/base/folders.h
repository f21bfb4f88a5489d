#pragma once
#include <filesystem>
#include <system_error>

namespace kvsift {

/// Makes the folder and its missing parents, each for the owner alone: what kvsift keeps there holds users' text.
std::error_code MakePrivateFolder(const std::filesystem::path& folder);

/// "kvsift" in the user's cache folder, made or not. Empty if there is none.
std::filesystem::path OwnCacheFolder();

}  // namespace kvsift
