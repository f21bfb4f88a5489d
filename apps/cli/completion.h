#pragma once
#include <string>
#include <vector>

namespace kvsift::cli {

struct CommandWords {
  std::string name;
  std::vector<std::string> flags = {};
};

/// For bash, zsh or fish. Anything but a command, a flag, a method or a cache type completes as a file.
std::string CompletionScript(const std::string& shell, const std::vector<CommandWords>& commands);

}  // namespace kvsift::cli
