// Each takes any bytes. It may throw InputError; any other exception is a finding, as is a crash or a hang.
#pragma once
#include <stdexcept>
#include <string>
#include <string_view>

namespace kvsift::fuzz {

void MethodExpression(std::string_view input);
void SavedCache(std::string_view input);
/// The first line is a method's name, a space and the file's ending.
void SideFile(std::string_view input);
/// The first line is a route's path.
void ServerRequest(std::string_view input);

inline void Require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

/// Takes it off the input.
inline std::string_view FirstLine(std::string_view& input) {
  const std::string_view line = input.substr(0, input.find('\n'));
  input.remove_prefix(std::min(input.size(), line.size() + 1));
  return line;
}

}  // namespace kvsift::fuzz
