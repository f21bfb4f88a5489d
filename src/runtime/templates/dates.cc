#include "runtime/templates/dates.h"

#include <ctime>
#include <iomanip>

#include "base/json.h"
#include "base/strings.h"

namespace kvsift {

DatedSource::DatedSource(const std::string& source) {
  constexpr std::string_view kCall = "strftime_now(";
  size_t done = 0;
  for (size_t at = 0; (at = source.find(kCall, at)) != std::string::npos;) {
    const size_t open = at += kCall.size();
    const size_t close =
        source[open] == '"' || source[open] == '\'' ? source.find(source[open], open + 1) : std::string::npos;
    if (close == std::string::npos || source[close + 1] != ')' || source.find('\\', open) < close) continue;
    formats.insert(source.substr(open + 1, close - open - 1));
    text += Cat(source.substr(done, open - kCall.size() - done), kVariable, '[', source.substr(open, close + 1 - open),
                ']');
    at = done = close + 2;
  }
  text.append(source, done);
}

std::string DatedSource::DatesAt(int64_t time) const {
  const std::time_t seconds = time;
  std::tm local{};
  localtime_r(&seconds, &local);
  Json dates = Json::object();
  for (const std::string& format : formats) dates[format] = Cat(std::put_time(&local, format.c_str()));
  return DumpJson(dates);
}

}  // namespace kvsift
