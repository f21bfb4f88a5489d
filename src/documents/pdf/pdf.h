#pragma once
#include "kvsift/files.h"

namespace kvsift {

/// `shown` is the file's name in messages. Throws InputError, or Cancelled.
TextFile FromPdf(const std::string& name, const std::string& shown, std::string_view bytes,
                 const std::stop_token& stop);

}  // namespace kvsift
