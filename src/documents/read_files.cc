#include <algorithm>
#include <set>

#include "base/decode.h"
#include "base/files.h"
#include "base/strings.h"
#include "documents/convert.h"
#include "documents/folder_walk.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/text.h"

namespace kvsift {
namespace {

/// Each starts a program.
constexpr size_t kMaxConvertedFiles = 500;
constexpr size_t kFirstBytes = 4096;

struct Listed {
  std::string path;
  bool is_named;
};

std::vector<Listed> ListAll(std::span<const std::string> paths, FolderWalk walk) {
  std::vector<Listed> all;
  std::set<std::filesystem::path> seen;
  for (const std::string& path : paths) {
    std::error_code ignored;
    const bool is_folder = path != "-" && std::filesystem::is_directory(path, ignored);
    for (const std::string& file : is_folder ? walk.List(path) : std::vector{path}) {
      if (seen.insert(std::filesystem::absolute(file, ignored).lexically_normal()).second)
        all.push_back({file, !is_folder});
    }
  }
  if (const size_t count = std::ranges::count_if(all, [](const Listed& one) { return NeedsConverter(one.path); });
      count > kMaxConvertedFiles) {
    throw InputError(Cat(count, " files would have to be converted, and the limit is ", kMaxConvertedFiles,
                         ". Choose fewer with --include or --exclude."));
  }
  return all;
}

TextFile ReadOne(const std::string& path, const std::stop_token& stop, const std::string& encoding) {
  const File file = path == "-" ? nullptr : OpenForReading(path, "text file");
  std::FILE* stream = file ? file.get() : stdin;
  const std::string shown = file ? Quote(path) : "standard input";
  std::string bytes(kFirstBytes, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stream));
  const bool converts = NeedsConverter(path, bytes);
  // A binary file is refused by its start, however large it is. Text has a NUL only in UTF-16 or UTF-32.
  const bool may_be_wide = HasByteOrderMark(bytes) || Lowercase(encoding).starts_with('u');
  if (converts || may_be_wide || bytes.find('\0') == std::string::npos)
    bytes = ReadAll(stream, shown, converts ? kMaxConvertedBytes : kMaxTextBytes, std::move(bytes));
  TextFile text = ConvertFile(path, bytes, stop, encoding);
  // Such as the /dev/fd/63 of a shell's <(command), or /dev/stdin.
  text.is_piped = !file || !std::filesystem::is_regular_file(path);
  return text;
}

/// An error that starts with the file's name.
std::string AsReason(std::string message, const std::string& path) {
  const std::string shown = Quote(path);
  if (message.starts_with(shown)) message.replace(0, shown.size(), "it");
  if (message.ends_with('.')) message.pop_back();
  return message;
}

}  // namespace

Files ReadFiles(std::span<const std::string> paths, const FileFilter& filter, const std::stop_token& stop,
                const std::string& encoding) {
  RequireEncoding(encoding);
  if (paths.empty()) throw InputError("no file is given.");
  if (std::ranges::any_of(paths, [](const std::string& path) { return path.find('\0') != std::string::npos; }))
    throw InputError("a path cannot hold a NUL.");
  Files files;
  const std::vector<Listed> listed = ListAll(paths, FolderWalk(filter, files.skipped));
  files.shows_names = paths.size() > 1 || listed.empty() || !listed[0].is_named;
  size_t bytes = 0;
  for (const auto& [path, is_named] : listed) {
    if (stop.stop_requested()) throw Cancelled();
    try {
      bytes += files.read.emplace_back(ReadOne(path, stop, encoding)).text.size();
      std::ranges::copy(files.read.back().warnings, std::back_inserter(files.warnings));
    } catch (const InputError& error) {
      if (is_named) throw;
      files.skipped.push_back({path, AsReason(error.what(), path)});
      files.warnings.push_back(Cat(Quote(path), " is not read: ", files.skipped.back().reason, "."));
    }
    if (bytes > kMaxTextBytes) {
      throw InputError(Cat("the files have more text than the limit of ", FormatBytes(kMaxTextBytes),
                           ". Choose fewer with --include or --exclude."));
    }
  }
  if (!files.read.empty()) return files;
  if (files.skipped.empty()) throw InputError(Cat("the folder ", Quote(paths[0]), " is empty."));
  throw InputError(Cat("all the files were skipped, such as ", Quote(files.skipped.back().name), ": ",
                       files.skipped.back().reason, "."));
}

}  // namespace kvsift
