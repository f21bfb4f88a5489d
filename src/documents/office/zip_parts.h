// What pandoc leaves out of DOCX, ODT and EPUB, which are ZIP files.
#pragma once
#include "kvsift/files.h"

namespace kvsift {

/// Adds headers, footers, comments and text boxes to the `file` that pandoc has made of `bytes`, and warns of what
/// stays unread. `format` is pandoc's name. Throws InputError.
void AddZipParts(std::string_view format, const std::string& shown, std::string_view bytes, TextFile& file);

}  // namespace kvsift
