#pragma once
#include <cstdint>
#include <string>

namespace kvsift {

/// GBNF for the whole numbers from `low` to `high`, as JSON writes them. `low` is at most `high`.
std::string IntegersBetween(int64_t low, int64_t high);

/// GBNF for numbers with a fraction that lie strictly between the two. `low` is below `high`.
std::string FractionsBetween(int64_t low, int64_t high);

}  // namespace kvsift
