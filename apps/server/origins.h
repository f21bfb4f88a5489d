// Which web pages may use the server.
#pragma once
#include <string>

#include "server/server.h"

namespace kvsift::server {

/// What a request's headers say of where it comes from.
struct Visitor {
  std::string origin;
  std::string host;
  bool is_from_other_site;  // A browser says so even where it sends no origin.
};

/// Why it is refused, or "". With a key and no --allow-origin, the key alone decides.
std::string RefusalOf(const ServerOptions& options, const Visitor& visitor);

}  // namespace kvsift::server
