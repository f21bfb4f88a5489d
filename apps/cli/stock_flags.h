// Lets `serve` take a command line and an environment that were made for llama-server.
#pragma once
#include <functional>
#include <optional>

#include "commands.h"

namespace kvsift::cli {

struct OwnFlag {
  bool takes_value;
  bool reads_variable;
};

/// Returns the arguments in the names that `own` knows. Flags for llama.cpp itself go to `flags.model`, and those that
/// mean nothing here to `flags.ignored`. Throws InputError for one whose loss would change the answers.
std::vector<std::string> TranslateStockFlags(const std::vector<std::string>& arguments,
                                             const std::function<std::optional<OwnFlag>(const std::string&)>& own,
                                             Flags& flags);

}  // namespace kvsift::cli
