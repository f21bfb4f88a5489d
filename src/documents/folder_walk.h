#pragma once
#include <filesystem>

#include "documents/patterns.h"
#include "kvsift/files.h"

namespace kvsift {

inline constexpr size_t kMaxFolderEntries = 100'000;

/// Lists the files in folders, each by the bytes of its name, without opening them.
class FolderWalk {
 public:
  FolderWalk(const FileFilter& filter, std::vector<SkippedFile>& skipped);

  /// Throws InputError past kMaxFolderEntries in all, or if `root` cannot be listed.
  std::vector<std::string> List(const std::filesystem::path& root);

 private:
  /// A .gitignore, and the length of its folder's path, with the slash.
  struct Ignored {
    size_t start;
    Patterns patterns;
  };

  void ReadIgnored(const std::filesystem::path& folder);
  /// `inside` leads from the root to the folder. With `is_included`, a pattern has included all that is in it.
  void Enter(const std::filesystem::path& inside, bool is_included);
  /// "" if there is none.
  std::string ReasonToSkip(const std::filesystem::directory_entry& entry, const std::filesystem::path& inside,
                           bool is_included) const;

  Patterns include_;
  Patterns exclude_;
  bool includes_all_;
  std::vector<SkippedFile>& skipped_;
  size_t entries_ = 0;
  std::filesystem::path shown_root_;
  std::filesystem::path root_;
  std::vector<Ignored> ignored_;
  std::vector<std::string> files_;
};

}  // namespace kvsift
