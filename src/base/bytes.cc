#include "kvsift/bytes.h"

// Before macOS 26, the standard library cannot parse a fraction.
#include <fast_float/fast_float.h>

#include <array>
#include <cmath>
#include <iomanip>

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

/// Bytes per unit, or 0 for an unknown one.
double UnitBytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t index = std::string_view("kmgt").find(unit.front());
  if (index == std::string_view::npos) return 0;
  const std::string_view rest = unit.substr(1);
  if (rest.empty() || rest == "ib") return std::pow(1024.0, index + 1);
  return rest == "b" ? std::pow(1000.0, index + 1) : 0;
}

}  // namespace

size_t ParseBytes(std::string_view text) {
  const std::string lower = Lowercase(Trim(text));
  const char* end = lower.data() + lower.size();
  double number = 0;
  const auto [unit, fault] = fast_float::from_chars(lower.data(), end, number, fast_float::chars_format::fixed);
  const double bytes = number * UnitBytes(Trim({unit, end}));
  const bool in_range = bytes >= 1 && bytes <= 0x1p50;
  if (fault != std::errc() || !in_range) {
    throw InputError(Cat(Quote(text), " is not a size from 1 byte to 1024TiB. Write it like 64MiB or 1.5GiB."));
  }
  return static_cast<size_t>(std::llround(bytes));
}

std::string FormatBytes(size_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return Cat(std::fixed, std::setprecision(unit == 0 ? 0 : 1), value, ' ', kUnits[unit]);
}

}  // namespace kvsift
