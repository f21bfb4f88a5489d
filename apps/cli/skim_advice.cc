#include "skim_advice.h"

#include <algorithm>
#include <array>
#include <cstdio>

namespace kvsift::cli {
namespace {

/// For bash and zsh, on one line.
std::string ShellWord(const std::string& word) {
  constexpr const char* kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:,+@%";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7F; };
  const bool has_control = std::ranges::any_of(word, is_control);
  std::string quoted = has_control ? "$'" : "'";
  for (const char byte : word) {
    std::array<char, 5> escape = {byte};
    if (has_control && (is_control(byte) || byte == '\\' || byte == '\''))
      std::snprintf(escape.data(), escape.size(), "\\x%02x", byte);
    quoted += !has_control && byte == '\'' ? R"('\'')" : escape.data();
  }
  return quoted + '\'';
}

}  // namespace

std::string WithSkimmingCommand(const ContextOverflow& error, const Flags& flags,
                                const std::vector<std::string>& more_files) {
  if (!error.can_be_skimmed) return error.what();
  // A token is left out too, since errors get pasted. The model is downloaded by now.
  std::vector<std::string> dropped = {"--method", "--ratio", "--budget", "--chunk", "--hf-token", "-hft"};
  std::vector<std::string> words = flags.words;
  // Skimming has no one cache to save, but a chat keeps its windows.
  if (words.at(1) == "compress") {
    words[1] = "chat";
    dropped.insert(dropped.end(), {"-o", "--output"});
    std::erase(words, "--json");
  }
  std::erase(words, "--context-shift");
  std::string command;
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string& word = words[index];
    const std::string name = word.starts_with("-o") ? "-o" : word.substr(0, word.find('='));
    if (std::ranges::count(dropped, name) == 0) {
      command += ShellWord(word) + ' ';
    } else if (name == word) {
      ++index;
    }
  }
  for (const std::string& file : more_files) command += "-f " + ShellWord(file) + ' ';
  return error.what() + (" To skim it, run: " + command) + "--method skim";
}

int RunOrSuggestSkimming(int (*run)(const Flags&), const Flags& flags) try {
  return run(flags);
} catch (const ContextOverflow& error) {
  throw InputError(WithSkimmingCommand(error, flags));
}

}  // namespace kvsift::cli
