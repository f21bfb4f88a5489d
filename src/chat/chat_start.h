#pragma once
#include "store/cache_file.h"

namespace kvsift {

/// What a chat goes on from, in place of the template's own opening.
struct ChatStart {
  SavedText text;
  Ending ending = Ending::kUserText;
  Sequel sequel = {};
  size_t pinned = 0;
  Layout layout = {};
  std::optional<CacheFile> file = {};  // Its cache, if it was saved.
  bool has_whole_files = false;        // They came with the request, so they could have been skimmed.
};

/// Throws InputError.
ChatStart OpenChatStart(const Model& model, const ChatTemplate& format, const std::string& path);

}  // namespace kvsift
