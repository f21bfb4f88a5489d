#pragma once
#include <chrono>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

/// Its path, on the PATH or else in converters/bin beside the running program, where make puts it.
std::optional<std::string> FindProgram(const std::string& name);

struct ChildLimits {
  std::chrono::milliseconds time;
  size_t output_bytes;
  size_t memory_bytes;
};

struct ChildResult {
  enum class End : uint8_t { kSucceeded, kFailed, kTookTooLong, kWroteTooMuch };

  End end = End::kSucceeded;
  std::string output = {};
  std::string errors = {};  // The first of them.
};

/// Runs a program on `input`, with no shell, and where the system can filter its calls, with no sockets.
/// Throws Error if it cannot start, or Cancelled.
ChildResult RunChild(const std::vector<std::string>& command, std::string_view input, const ChildLimits& limits,
                     const std::stop_token& stop);

}  // namespace kvsift
