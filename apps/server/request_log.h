#pragma once
#include <string>
#include <vector>

#include "kvsift/service.h"

namespace kvsift::server {

/// What a request adds to its line in the log.
struct RequestLog {
  /// Only with `shows_text` does it have any of a prompt's words.
  std::string Words(bool shows_text) const;

  std::vector<Reply> replies;  // As far as each has come, with no text.
  std::string failure;         // Of a stream, whose status cannot say so.
};

}  // namespace kvsift::server
