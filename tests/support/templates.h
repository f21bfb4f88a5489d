#pragma once
#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "support/files.h"

namespace kvsift {

inline std::string TemplateNamed(const std::string& name) { return ContentOf(KVSIFT_TEMPLATES "/" + name + ".jinja"); }

/// llama.cpp's, but for those that make speech and cannot chat.
inline std::vector<std::string> TemplateNames() {
  std::vector<std::string> names;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(KVSIFT_TEMPLATES)) {
    if (path.extension() == ".jinja" && !path.stem().string().ends_with("-tts")) names.push_back(path.stem());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace kvsift
