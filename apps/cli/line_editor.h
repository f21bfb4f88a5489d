#pragma once
#include <optional>
#include <string>

namespace kvsift::cli {

/// One message from standard input, or none at its end. A backslash at the end of a line continues it.
/// On a terminal, lines can be edited and the arrow keys bring back earlier ones.
std::optional<std::string> ReadMessage();

}  // namespace kvsift::cli
