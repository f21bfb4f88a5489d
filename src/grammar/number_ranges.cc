#include "grammar/number_ranges.h"

#include <algorithm>
#include <vector>

#include "base/strings.h"

namespace kvsift {
namespace {

std::string AnyOf(const std::vector<std::string>& choices) { return Cat('(', Join(choices, " | "), ')'); }

/// Covers the range with runs such as 1200 to 1599, in which one digit has a range and all later ones are free.
std::string Naturals(int64_t low, int64_t high) {
  std::vector<std::string> runs;
  while (low <= high) {
    int64_t unit = 1;
    size_t free_digits = 0;
    for (; low > 0 && low % (10 * unit) == 0 && low + 10 * unit - 1 <= high; unit *= 10) ++free_digits;
    const int64_t digit = low / unit % 10;
    const int64_t count = std::min(10 - digit, (high - low + 1) / unit);
    const int64_t lead = low / unit / 10;
    runs.push_back(Cat(lead > 0 ? Cat('"', lead, "\" ") : "", '[', digit, '-', digit + count - 1, ']',
                       free_digits > 0 ? Cat(" [0-9]{", free_digits, '}') : ""));
    low += count * unit;
  }
  return AnyOf(runs);
}

}  // namespace

std::string IntegersBetween(int64_t low, int64_t high) {
  std::vector<std::string> signs;
  if (low < 0) signs.push_back("\"-\" " + Naturals(std::max<int64_t>(-high, 1), -low));
  if (high >= 0) signs.push_back(Naturals(std::max<int64_t>(low, 0), high));
  return AnyOf(signs);
}

std::string FractionsBetween(int64_t low, int64_t high) {
  std::vector<std::string> signs;
  if (low < 0) signs.push_back("\"-\" " + Naturals(std::max<int64_t>(-high, 0), -low - 1));
  if (high > 0) signs.push_back(Naturals(std::max<int64_t>(low, 0), high - 1));
  return AnyOf(signs) + " \".\" [0-9]{0,5} [1-9]";
}

}  // namespace kvsift
