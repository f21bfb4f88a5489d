#pragma once
#include "kvsift/files.h"

namespace kvsift {

/// `format` is pandoc's name for it. HTML must be UTF-8 by now. Throws InputError.
TextFile FromPandoc(const std::string& name, const std::string& shown, const std::string& format,
                    std::string_view bytes, const std::stop_token& stop);

}  // namespace kvsift
