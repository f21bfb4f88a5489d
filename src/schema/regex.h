#pragma once
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace kvsift {

/// Searches with a schema's patterns, each compiled once. Unlike std::regex, PCRE2 bounds its time and its stack.
class Regexes {
 public:
  /// Throws InputError for a pattern that is not valid, or that takes too long.
  bool Finds(const std::string& pattern, std::string_view text);

 private:
  std::map<std::string, std::shared_ptr<void>> compiled_;
};

}  // namespace kvsift
