#include "documents/folder_walk.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/files.h"
#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxIgnoreBytes = size_t{1} << 20;

/// Those above it up to the top of its repository, if it is in one; the outermost first.
std::vector<fs::path> FoldersAbove(fs::path folder) {
  std::vector<fs::path> above;
  for (std::error_code ignored; !fs::exists(folder / ".git", ignored);) {
    if (!folder.has_relative_path()) return {};
    above.insert(above.begin(), folder = folder.parent_path());
  }
  return above;
}

}  // namespace

FolderWalk::FolderWalk(const FileFilter& filter, std::vector<SkippedFile>& skipped)
    : includes_all_(filter.include.empty()), skipped_(skipped) {
  for (const std::string& pattern : filter.include) include_.Add(pattern);
  for (const std::string& pattern : filter.exclude) exclude_.Add(pattern);
}

std::vector<std::string> FolderWalk::List(const fs::path& root) try {
  shown_root_ = root;
  root_ = fs::canonical(root);
  ignored_.clear();
  for (const fs::path& folder : FoldersAbove(root_)) ReadIgnored(folder);
  Enter("", includes_all_);
  return std::exchange(files_, {});
} catch (const fs::filesystem_error& error) {
  throw InputError(Cat("cannot list the folder ", Quote(root.string()), ": ", error.code().message(), "."));
}

void FolderWalk::ReadIgnored(const fs::path& folder) {
  Patterns& patterns = ignored_.emplace_back((folder / "").string().size()).patterns;
  const std::string path = folder / ".gitignore";
  if (std::error_code ignored; fs::is_regular_file(path, ignored))
    patterns.AddLines(ReadAll(OpenForReading(path, "file").get(), Quote(path), kMaxIgnoreBytes));
}

std::string FolderWalk::ReasonToSkip(const fs::directory_entry& entry, const fs::path& inside, bool is_included) const {
  std::error_code ignored;
  const bool is_folder = entry.is_directory(ignored);
  if (exclude_.Match(inside.string(), is_folder) == true) return "it matches --exclude";
  for (const Ignored& rules : ignored_ | std::views::reverse) {
    const std::optional<bool> match = rules.patterns.Match(entry.path().string().substr(rules.start), is_folder);
    if (match == true) return "it is in .gitignore";
    if (match) break;
  }
  // Such files often hold secrets.
  if (inside.filename().string().starts_with('.')) return "it is hidden";
  // It could lead in a circle, or out of the folder.
  if (entry.is_symlink(ignored)) return "it is a link";
  if (is_folder) return "";
  if (!entry.is_regular_file(ignored)) return "it is not a plain file";
  return is_included ? "" : "it matches no --include";
}

void FolderWalk::Enter(const fs::path& inside, bool is_included) {
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(root_ / inside)) {
    if (++entries_ > kMaxFolderEntries)
      throw InputError(Cat("the folders hold more than ", kMaxFolderEntries, " files. Name fewer, or use --exclude."));
    entries.push_back(entry);
  }
  std::ranges::sort(entries);
  ReadIgnored(root_ / inside);
  for (const fs::directory_entry& entry : entries) {
    const fs::path path = inside / entry.path().filename();
    const std::string shown = shown_root_ == "." ? path : shown_root_ / path;
    std::error_code ignored;
    const bool is_folder = entry.is_directory(ignored);
    const bool includes = include_.Match(path.string(), is_folder).value_or(is_included);
    if (const std::string reason = ReasonToSkip(entry, path, includes); !reason.empty()) {
      skipped_.push_back({shown, reason});
    } else if (!is_folder) {
      files_.push_back(shown);
    } else {
      try {
        Enter(path, includes);
      } catch (const fs::filesystem_error& error) {
        skipped_.push_back({shown, Cat("it cannot be listed: ", error.code().message())});
      }
    }
  }
  ignored_.pop_back();
}

}  // namespace kvsift
