#pragma once
#include <memory>

#include "server/api.h"

namespace kvsift::server {

/// HTTP for the routes: keys, limits, and streams. It answers 503 while it has no backend.
class Listener {
 public:
  /// Throws Error if it cannot listen.
  Listener(const ServerOptions& options, std::function<void(const std::string&)> log);
  ~Listener();

  int port() const;
  /// The backend must live until Stop returns.
  void Open(const Backend& backend);
  /// New requests get 503 from now on.
  void Refuse();
  /// Gives the answers under way a moment to be sent, and then ends all connections.
  void Stop();

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace kvsift::server
