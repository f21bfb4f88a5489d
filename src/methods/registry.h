#pragma once
#include <functional>
#include <string>

#include "methods/arguments.h"

namespace kvsift {

struct MethodSpec {
  std::string name;  // kvpress's class name, without "Press".
  std::string summary;
  std::string arxiv;
  std::function<Method(Arguments&)> make;
  std::string calibration = {};  // As in MethodInfo.
};

/// Factories that other methods build on, with all their parameters.
Method MakeDecoding(Arguments& arguments);
Method MakeKvZip(Arguments& arguments);
Method MakeSnapKv(Arguments& arguments);

/// In lower case, without underscores or "Press".
std::string PlainName(std::string_view name);
/// Of a built-in one, however it is spelt.
bool IsMethodName(std::string_view name);

/// Adds a method to the built-in ones, or replaces one that was added. Throws InputError.
void AddMethod(MethodSpec spec);

/// Throws InputError, with the nearest valid name where one is misspelt.
/// With no `model`, no side file is read, and the result only shows that the expression is valid.
Method BuildMethod(const Expression& expression, Compat compat, const ModelFacts* model = nullptr);

}  // namespace kvsift
