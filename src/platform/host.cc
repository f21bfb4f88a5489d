#include "kvsift/host.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "platform/machine.h"

namespace kvsift {

bool IsTerminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

void WriteUnbuffered(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool IsIpAddress(const std::string& text) {
  in6_addr address{};
  return inet_pton(AF_INET, text.c_str(), &address) == 1 || inet_pton(AF_INET6, text.c_str(), &address) == 1;
}

std::optional<std::string> Environment(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

}  // namespace kvsift
