#pragma once
#include <string>

#include "methods/method.h"

namespace kvsift {

/// One line for a cache that has evicted this share of its entries. It says if the method then lost most facts.
/// `expression` is as ToString gives it.
std::string LossWarning(const std::string& expression, const Method& method, double removed);

}  // namespace kvsift
