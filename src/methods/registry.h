#pragma once
#include <string_view>

#include "methods/arguments.h"

namespace kvsift {

struct MethodSpec {
  std::string_view name;  // kvpress's class name in lower case, without "Press".
  std::string_view summary;
  std::string_view arxiv;
  Method (*make)(Arguments&);
};

/// Throws InputError, with the nearest valid name where one is misspelt.
Method BuildMethod(const Expression& expression, Compat compat);

}  // namespace kvsift
