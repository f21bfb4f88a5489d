// Which web pages may use the server.
#pragma once
#include <string>

#include "server/server.h"

namespace kvsift::server {

/// Why a request with these headers is refused, or "". With no --allow-origin, only private routes refuse any.
std::string RefusalOf(const ServerOptions& options, const std::string& origin, const std::string& host,
                      bool is_private);

}  // namespace kvsift::server
