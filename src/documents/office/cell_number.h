#pragma once
#include <string>
#include <string_view>

namespace kvsift {

/// The code of one of a spreadsheet's built-in formats, or one that means the same.
std::string_view BuiltInFormat(unsigned id);

/// A cell's number as what its format makes of it: a date in ISO 8601, a time, a percentage or an amount. No digit is
/// rounded away.
std::string ShowNumber(double value, std::string_view format, bool counts_from_1904);

}  // namespace kvsift
