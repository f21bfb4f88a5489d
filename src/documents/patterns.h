#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

/// Patterns as .gitignore has them, for the paths below one folder.
class Patterns {
 public:
  void Add(std::string_view line);
  /// Takes a .gitignore file's bytes.
  void AddLines(std::string_view bytes);

  /// What the last pattern that matches says: false if it starts with "!". None if none matches.
  std::optional<bool> Match(std::string_view path, bool is_folder) const;

 private:
  struct Pattern {
    std::vector<std::string> parts;
    bool negates;
    bool wants_folder;
  };

  std::vector<Pattern> patterns_;
};

}  // namespace kvsift
