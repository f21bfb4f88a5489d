// How files are set in a prompt, and found there again.
#pragma once
#include <functional>

#include "base/json.h"
#include "kvsift/files.h"
#include "kvsift/model.h"

namespace kvsift {

struct PlacedFile {
  std::string name;
  size_t begin = 0;  // Its tokens, with those of its heading.
  size_t end = 0;
  size_t heading_lines = 0;
  size_t first_line = 1;                // The number of the line after those, since blank ones are left out.
  std::vector<size_t> page_lines = {};  // The number of each page's first line.
  std::vector<std::string> page_names = {};

  /// Its text, from the bytes of its tokens.
  std::string_view TextIn(std::string_view bytes) const;
};

using Layout = std::vector<PlacedFile>;

/// Adds the files' tokens. Each is tokenised alone, so that no later file changes an earlier one's. With `follows`,
/// there is text before them. Throws InputError.
void PlaceFiles(const Model& model, const Files& files, bool follows, std::vector<Token>& tokens, Layout& layout);

/// For a cache file's note.
std::string LayoutNote(const Layout& layout);
/// Empty if the note is something else, or does not suit so many tokens.
Layout LayoutInNote(const std::string& note, size_t tokens);

}  // namespace kvsift
