#include "server/request_log.h"

#include <iomanip>
#include <sstream>

#include "common/json_forms.h"

namespace kvsift::server {

std::string RequestLog::Words(bool shows_text) const {
  std::ostringstream line;
  const auto add = [&](const Rate& rate, const char* verb) {
    line << rate.tokens << ' ' << verb << " in " << std::fixed << std::setprecision(2) << rate.seconds << " s ("
         << std::setprecision(1) << rate.per_second() << "/s)";
  };
  for (const Reply& reply : replies) {
    if (reply.prompt_tokens == 0) continue;
    line << " | " << reply.prompt_tokens << " tokens: " << reply.cached_tokens << " reused";
    if (reply.moved_tokens > 0) line << " (" << reply.moved_tokens << " not exactly)";
    line << ", ";
    add(reply.timings.prompt, "read");
    if (reply.diverged_at) line << ", diverged_at " << *reply.diverged_at;
    if (reply.diverged_at && shows_text) line << ' ' << apps::Dump(reply.diverged_text);
    if (reply.skimming.tokens > 0) {
      line << ", after ";
      add(reply.skimming, "skimmed");
    }
    line << "; ";
    add(reply.timings.predicted, "generated");
    line << "; waited " << std::setprecision(2) << reply.waited_seconds << " s";
  }
  if (!failure.empty()) line << " | failed: " << apps::Dump(failure);
  return line.str();
}

}  // namespace kvsift::server
