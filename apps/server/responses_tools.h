// The model knows only functions. The Responses protocol also has namespaces, and custom tools that take a text.
#pragma once
#include <map>

#include "server/fields.h"

namespace kvsift::server {

struct ToolOrigin {
  std::string name;
  std::string space = {};
  bool is_custom = false;
};

/// By the names that the model sees.
using ToolOrigins = std::map<std::string, ToolOrigin>;

/// A tool, or all those of a namespace.
void AddResponsesTool(Fields& tool, std::vector<Tool>& tools, ToolOrigins& origins, const std::string& space = "");
/// The name that the model sees, of a call or a choice.
std::string FunctionNameOf(Fields& item);

std::string ArgumentsOfInput(const std::string& input);
std::string InputOfArguments(const std::string& arguments);

/// Takes a custom tool's input out of its arguments as they are written.
class InputStream {
 public:
  /// Returns what is new of it. Its last piece is held back.
  std::string Add(const std::string& arguments);

 private:
  std::string unread_;
  bool is_open_ = false;
};

}  // namespace kvsift::server
