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
/// With no `model`, no side file is read, and the result only shows that the expression is valid.
Method BuildMethod(const Expression& expression, Compat compat, const ModelFacts* model = nullptr);

}  // namespace kvsift
