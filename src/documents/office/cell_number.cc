#include "documents/office/cell_number.h"

#include <chrono>
#include <cmath>
#include <iomanip>

#include "base/strings.h"

namespace kvsift {
namespace {

/// The first day of the year 10000.
constexpr double kDaysShown = 2958466;
constexpr int kSpreadsheetDigits = 15;

/// The part of a format for positive numbers, in lower case, without its literal text, colours and locales.
std::string Placeholders(std::string_view format) {
  std::string kept;
  for (size_t at = 0; at < format.size() && format[at] != ';'; ++at) {
    if (format[at] == '"' || format[at] == '[') {
      const size_t end = std::min(format.find(format[at] == '"' ? '"' : ']', at + 1), format.size());
      // As in [h], which counts on past a day.
      if (format[at] == '[' && format.find_first_not_of("hHmMsS", at + 1) == end) kept += "[h";
      at = end;
    } else if (std::string_view("\\_*").find(format[at]) != std::string_view::npos) {
      ++at;
    } else {
      kept += format[at];
    }
  }
  return Lowercase(kept);
}

std::string Padded(int64_t number, size_t digits) {
  return Cat(std::setfill('0'), std::setw(static_cast<int>(digits)), number);
}

std::string ShowTime(int64_t seconds) {
  return Cat(Padded(seconds / 3600, 2), ':', Padded(seconds / 60 % 60, 2),
             seconds % 60 > 0 ? ':' + Padded(seconds % 60, 2) : "");
}

std::string ShowDate(int64_t days, bool counts_from_1904) {
  using std::chrono::year;
  // Spreadsheets count a 29 February 1900, which never was.
  const std::chrono::sys_days zero = counts_from_1904 ? year(1904) / 1 / 1 : year(1899) / 12 / (days > 60 ? 30 : 31);
  const std::chrono::year_month_day date(zero + std::chrono::days(days));
  return Cat(int{date.year()}, '-', Padded(unsigned{date.month()}, 2), '-', Padded(unsigned{date.day()}, 2));
}

std::string CurrencyOf(std::string_view format) {
  if (const size_t at = format.find("[$"); at != std::string_view::npos)
    return std::string(format.substr(at + 2, format.find_first_of("-]", at) - at - 2));
  for (const char* sign : {"$", "€", "£", "¥", "₹"}) {
    if (format.find(sign) != std::string_view::npos) return sign;
  }
  return "";
}

}  // namespace

std::string_view BuiltInFormat(unsigned id) {
  const auto is_in = [&](unsigned first, unsigned last) { return first <= id && id <= last; };
  if (is_in(9, 10)) return "0%";
  if (id == 22) return "y h";
  if (id == 46) return "[h]";
  if (is_in(18, 21) || is_in(32, 33) || is_in(45, 47)) return "h";
  return is_in(14, 17) || is_in(27, 36) || is_in(50, 58) ? "y" : "";
}

std::string ShowNumber(double value, std::string_view format, bool counts_from_1904) {
  constexpr int64_t kDay = 86400;
  const std::string code = Placeholders(format);
  const auto has = [&](const char* letters) { return code.find_first_of(letters) != std::string::npos; };
  if (has("ydmhs") && value >= 0 && value < kDaysShown) {
    const int64_t seconds = std::llround(value * kDay);
    if (!has("yd") && has("hs")) return ShowTime(has("[") ? seconds : seconds % kDay);
    return ShowDate(seconds / kDay, counts_from_1904) + (has("hs") ? ' ' + ShowTime(seconds % kDay) : "");
  }
  if (has("%")) return Cat(std::setprecision(kSpreadsheetDigits), 100 * value, '%');
  std::string digits = Cat(std::setprecision(kSpreadsheetDigits), value);
  // Such as a postal code.
  if ((code + digits).find_first_not_of("0123456789") == std::string::npos && digits.size() < code.size())
    digits.insert(0, code.size() - digits.size(), '0');
  const std::string currency = CurrencyOf(format);
  return currency.empty() ? digits : Cat(digits, ' ', currency);
}

}  // namespace kvsift
