#include "line_editor.h"

#include <editline/readline.h>

#include <clocale>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <utility>

#include "kvsift/host.h"

namespace kvsift::cli {
namespace {

std::optional<std::string> EditLine(const char* prompt) {
  // In the C locale, libedit would drop every character outside ASCII.
  [[maybe_unused]] static const bool has_locale =
      (std::setlocale(LC_CTYPE, "") != nullptr && MB_CUR_MAX > 1) || std::setlocale(LC_CTYPE, "C.UTF-8") != nullptr;
  // An ncurses that has been installed with kvsift still looks where it was built.
  setenv("TERMINFO_DIRS", ":/etc/terminfo:/lib/terminfo:/usr/share/terminfo", 0);
  rl_outstream = stderr;
  const std::unique_ptr<char, decltype(&std::free)> line(readline(prompt), std::free);
  if (!line) return std::nullopt;
  if (*line != '\0') add_history(line.get());
  return line.get();
}

std::optional<std::string> NextLine(const char* prompt) {
  if (IsTerminal(stdin)) return EditLine(prompt);
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  if (static bool is_first = true; std::exchange(is_first, false) && line.starts_with("\uFEFF")) line.erase(0, 3);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

}  // namespace

std::optional<std::string> ReadMessage() {
  std::optional<std::string> message = NextLine("> ");
  while (message && message->ends_with('\\')) {
    message->back() = '\n';
    *message += NextLine(". ").value_or("");
  }
  return message;
}

}  // namespace kvsift::cli
