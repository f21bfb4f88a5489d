#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

/// What a file in a store is called. Places are bytes of a transcript.
struct StoredName {
  static constexpr size_t kThreadDigits = 16;

  /// Unset for any other file.
  static std::optional<StoredName> Parse(std::string_view name);
  /// The same for all files with its content.
  std::string Stem() const;
  std::string Text() const { return Stem() + thread.substr(0, kThreadDigits) + (is_state ? ".kvs" : ".seg"); }

  std::string scope;
  bool is_state;  // Rather than a segment.
  size_t begin;
  size_t end;
  std::string start;  // A digest of the transcript up to the end of its first page,
  std::string whole;  // and one of all up to its end.
  std::string thread;
};

/// Names the parts of one transcript, which must outlive it.
class Namer {
 public:
  Namer(std::string scope, std::string_view text);

  StoredName State(const std::string& thread) const;
  /// Of a segment that starts at `begin`, and has these keys from there on.
  StoredName Segment(size_t begin, std::string_view keys, const std::string& thread) const;
  bool HasStart(const StoredName& name) const;
  bool HasWhole(const StoredName& name) const;

 private:
  /// Of the text up to `begin`, and then `more`.
  std::string Digest(size_t begin, std::string_view more) const;

  std::string scope_;
  std::string_view text_;
  std::vector<std::string> pages_;  // A digest of the text before each.
};

}  // namespace kvsift
