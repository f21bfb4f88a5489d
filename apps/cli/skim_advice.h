#pragma once
#include "commands.h"
#include "kvsift/error.h"

namespace kvsift::cli {

/// The error's message. If `skim` would take the text, it ends with the whole command for that.
std::string WithSkimmingCommand(const ContextOverflow& error, const Flags& flags,
                                const std::vector<std::string>& more_files = {});

/// Runs a command, whose ContextOverflow gets that message.
int RunOrSuggestSkimming(int (*run)(const Flags&), const Flags& flags);

}  // namespace kvsift::cli
