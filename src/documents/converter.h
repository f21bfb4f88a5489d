#pragma once
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "kvsift/text.h"
#include "platform/child.h"

namespace kvsift {

/// Runs the programs of one package on one file.
struct Converter {
  std::string_view package;  // What to install.
  std::string shown;         // The file's name in errors.
  std::string_view bytes;
  std::stop_token stop;

  /// Throws InputError unless the program succeeds, or Cancelled.
  ChildResult Run(std::vector<std::string> command, size_t most_bytes = kMaxTextBytes) const;
};

}  // namespace kvsift
