// The files that people have, as text.
#pragma once
#include <cstddef>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

struct TextFile {
  std::string name;
  std::string text;
  std::vector<size_t> page_starts = {};      ///< The byte of the text at which each page, sheet or slide starts.
  std::vector<std::string> warnings = {};    ///< What of it was not read, each with its remedy.
  bool is_piped = false;                     ///< It may exist nowhere else, so no shelf keeps it.
  std::vector<std::string> page_names = {};  ///< Such as "sheet Budget" or "slide 2". A PDF's pages have none.
};

struct SkippedFile {
  std::string name;
  std::string reason;
};

/// Patterns as in .gitignore, for what lies in folders. With no `include`, all is included.
struct FileFilter {
  std::vector<std::string> include = {};
  std::vector<std::string> exclude = {};
};

struct Files {
  std::vector<TextFile> read;
  std::vector<SkippedFile> skipped = {};
  bool shows_names = true;  ///< Each text is set under its name. ReadFiles leaves that out for one file given alone.
  std::vector<std::string> warnings = {};  ///< Those of the files read, and one for each that could not be.

  /// As the model gets them.
  std::string Text() const;
};

/// Reads files in the order given, folders by name, and standard input for "-". PDF takes poppler's pdftotext, and
/// other formats take pandoc. `encoding` is iconv's name for that of the texts that are neither UTF-8 nor marked.
/// A file in a folder that cannot be read is skipped. For one that is named, for a limit, or if no text is left, it
/// throws InputError.
Files ReadFiles(std::span<const std::string> paths, const FileFilter& filter = {}, const std::stop_token& stop = {},
                const std::string& encoding = "");

/// The same for one file's bytes, whose kind its name tells.
TextFile ConvertFile(const std::string& name, std::string_view bytes, const std::stop_token& stop = {},
                     const std::string& encoding = "");

/// A passage that an answer drew on.
struct Source {
  std::string file;
  size_t line = 0;  ///< From 1; in a converted file, of its text.
  size_t page = 0;  ///< From 1; or 0 if the file has no pages.
  std::string text;
  double share = 0;            ///< Of the attention that the answer paid to the documents, by the heads that retrieve.
  std::string page_name = {};  ///< If its page has one.

  /// Such as "line 7", "page 2" or "sheet Budget".
  std::string Place() const;
};

struct CitedAnswer {
  std::string question;
  std::string text;
  std::vector<Source> sources;
};

}  // namespace kvsift
