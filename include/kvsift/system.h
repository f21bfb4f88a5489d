#pragma once
#include <string>

namespace kvsift {

/// Such as "0.1.0".
const char* Version();

struct SystemInfo {
  std::string kernels;        ///< The instruction set that kvsift's attention runs on.
  std::string ggml_features;  ///< Those that the linked ggml was built with.
  bool ggml_is_vectorized;    ///< False if the CPU has AVX2 and ggml does not use it.
};

SystemInfo DescribeSystem();

/// ggml ends the process when one of its assertions or allocations fails. `handler` runs first, in place of ggml's
/// backtrace, and may exit in its own way.
void SetFatalErrorHandler(void (*handler)(const char* message));

}  // namespace kvsift
