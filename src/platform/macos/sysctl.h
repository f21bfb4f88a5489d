#pragma once
#include <sys/sysctl.h>

#include <optional>

namespace kvsift {

template <typename Value>
std::optional<Value> SystemValue(const char* name) {
  Value value{};
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? std::optional(value) : std::nullopt;
}

}  // namespace kvsift
