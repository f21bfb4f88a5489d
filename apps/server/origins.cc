#include "server/origins.h"

#include <algorithm>
#include <locale>

#include "kvsift/host.h"

namespace kvsift::server {
namespace {

bool IsSame(const std::string& one, const std::string& other) {
  const auto lower = [](char letter) { return std::tolower(letter, std::locale::classic()); };
  return std::ranges::equal(one, other, {}, lower, lower);
}

/// Of an origin or a Host header, without its scheme, port or brackets.
std::string NameIn(std::string address) {
  if (const size_t scheme = address.find("://"); scheme != std::string::npos) address.erase(0, scheme + 3);
  return address.starts_with('[') ? address.substr(1, address.find(']') - 1) : address.substr(0, address.find(':'));
}

/// Another site can point its own name at this machine, but cannot take one of these.
bool IsOwnHost(const ServerOptions& options, const std::string& host) {
  const std::string name = NameIn(host);
  return name.empty() || IsSame(name, "localhost") || IsSame(name, options.host) || IsSame(name, HostName()) ||
         IsIpAddress(name) ||
         std::ranges::any_of(options.origins, [&](const std::string& origin) { return IsSame(NameIn(origin), name); });
}

}  // namespace

std::string RefusalOf(const ServerOptions& options, const Visitor& visitor) {
  const auto& [origin, host, is_from_other_site] = visitor;
  if ((options.origins.empty() && !options.api_keys.empty()) || std::ranges::count(options.origins, "*") > 0) return "";
  // Given a key, a client that is no browser may reach it by any name.
  if ((!origin.empty() || options.api_keys.empty()) && !IsOwnHost(options, host))
    return "the Host is not this server's. To use that name, give its origin to --allow-origin.";
  const auto allows = [&](const std::string& allowed) { return IsSame(allowed, visitor.origin); };
  if (origin.empty()
          ? !is_from_other_site
          : allows("http://" + host) || allows("https://" + host) || std::ranges::any_of(options.origins, allows))
    return "";
  return "pages from this origin may not use the server. Add it to --allow-origin.";
}

}  // namespace kvsift::server
