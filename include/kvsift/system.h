#pragma once
#include <cstddef>
#include <string>
#include <vector>

namespace kvsift {

/// Such as "0.1.0".
const char* Version();

struct SystemInfo {
  std::string kernels;        ///< The instruction set that kvsift's attention runs on.
  std::string ggml_features;  ///< Those that the linked ggml was built with.
  bool ggml_is_vectorized;    ///< False if the CPU has AVX2 and ggml does not use it.
};

SystemInfo DescribeSystem();

/// A flag of llama-server.
struct StockFlag {
  std::vector<std::string> names;  ///< The last is its long one.
  std::vector<std::string> negations;
  size_t values = 0;
  std::string variable;       ///< Of the environment, if it has one.
  bool is_for_model = false;  ///< ModelOptions::llama_flags takes it.
};

/// From the llama.cpp that is linked.
std::vector<StockFlag> LlamaServerFlags();

/// ggml ends the process when one of its assertions or allocations fails. `handler` runs first, in place of ggml's
/// backtrace, and may exit in its own way.
void SetFatalErrorHandler(void (*handler)(const char* message));

}  // namespace kvsift
