#pragma once
#include <string>

#include "methods/method.h"

namespace kvsift {

/// One line, if docs/quality.md shows the method losing most facts with this share of the entries removed; else "".
/// `expression` is as ToString gives it.
std::string LossWarning(const std::string& expression, const Method& method, double removed);

}  // namespace kvsift
