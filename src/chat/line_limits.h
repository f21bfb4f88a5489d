#pragma once
#include <optional>
#include <string>
#include <utility>

namespace kvsift {

/// Ends a completion of code at a line that is indented too little, or at the first line end after its time is up.
class LineLimits {
 public:
  LineLimits(size_t least_indent, std::optional<double> most_seconds)
      : least_indent_(least_indent), most_seconds_(most_seconds) {}

  /// Returns whether the reply ends with `added`, which it may shorten.
  bool Ends(std::string& added, double seconds) {
    for (size_t at = 0; at < added.size(); ++at) {
      if (added[at] == '\n') {
        // The first line goes on from the prompt's.
        if (indent_ && *indent_ < least_indent_) return Cut(added, at);
        indent_ = 0;
      } else if (indent_ && (added[at] == ' ' || added[at] == '\t')) {
        ++*indent_;
      } else if (const std::optional<size_t> indent = std::exchange(indent_, std::nullopt);
                 indent && *indent < least_indent_) {
        return Cut(added, at);
      }
    }
    return most_seconds_ && seconds > *most_seconds_ && added.find('\n') != std::string::npos;
  }

 private:
  static bool Cut(std::string& added, size_t size) {
    added.resize(size);
    return true;
  }

  size_t least_indent_;
  std::optional<double> most_seconds_;
  std::optional<size_t> indent_;  // Of a line that has only white space so far.
};

}  // namespace kvsift
