// llama.cpp's templates read the clock themselves, and pass over the time that they are given.
#pragma once
#include <cstdint>
#include <set>
#include <string>

namespace kvsift {

/// A template that takes its dates from a variable.
struct DatedSource {
  static constexpr const char* kVariable = "kvsift_dates";

  explicit DatedSource(const std::string& source);
  /// The variable's value for a time, as JSON.
  std::string DatesAt(int64_t time) const;

  std::string text;
  std::set<std::string> formats;  // Empty if it has no dates.
};

}  // namespace kvsift
